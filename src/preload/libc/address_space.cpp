// The calls that would notice that registered pages have become shared.

#include <sys/mman.h>
#include <sys/types.h>

#include "driver/process.h"
#include "memory/shared_pages.h"
#include "preload/libc/wrapper.h"

namespace verbatim::preload {
namespace {

using memory::SharedPages;

os::Range range_at(const void* address, size_t length) {
  const auto begin = reinterpret_cast<uint64_t>(address);
  return {begin, begin + length};
}

bool depends_on_privacy(int advice) {
  return advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE ||
         advice == MADV_REMOVE || advice == MADV_WIPEONFORK;
}

}  // namespace

VERBATIM_WRAPPER(int, madvise, (void* address, size_t length, int advice)) {
  const auto call = [=]() -> long {
    return Next<"madvise", int(void*, size_t, int)>::function()(address, length, advice);
  };
  return depends_on_privacy(advice)
             ? SharedPages::with_private_pages(range_at(address, length), call)
             : call();
}

VERBATIM_WRAPPER(void*, mremap,
                 (void* address, size_t length, size_t new_length, int flags, void* new_address)) {
  const auto call = [=] {
    return reinterpret_cast<long>(
        Next<"mremap", void*(void*, size_t, size_t, int, ...)>::function()(
            address, length, new_length, flags, new_address));
  };
  return reinterpret_cast<void*>(SharedPages::with_private_pages(range_at(address, length), call));
}

/// The form of fork() that runs no handlers.
VERBATIM_WRAPPER(pid_t, _Fork, ()) {
  driver::before_fork();
  const pid_t child = Next<"_Fork", pid_t()>::function()();
  const int error = errno;
  driver::after_fork(child == 0);
  errno = error;
  return child;
}

}  // namespace verbatim::preload
