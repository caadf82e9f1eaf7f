// The calls that would notice that registered pages have become shared.

#include <sched.h>
#include <sys/mman.h>
#include <sys/types.h>

#include <cstdlib>

#include "driver/process.h"
#include "memory/page_size.h"
#include "memory/shared_pages.h"
#include "preload/libc/wrapper.h"

namespace verbatim::preload {
namespace {

using memory::SharedPages;
using Call = os::FunctionRef<long()>;

os::Range range_of(const void* address, size_t length) {
  const auto begin = reinterpret_cast<uint64_t>(address);
  return {begin, begin + length};
}

/// Any other advice needs private pages, or stays with a mapping, which must be the program's own.
bool is_passing_hint(int advice) {
  return advice == MADV_WILLNEED || advice == MADV_COLD || advice == MADV_PAGEOUT ||
         advice == MADV_POPULATE_READ || advice == MADV_POPULATE_WRITE;
}

/// Whether advice parts a program from pages that something else holds, or fails on shared ones.
bool needs_private_pages(int advice) {
  constexpr int kGuardInstall = 102;  // Linux 6.13.
  return advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE ||
         advice == MADV_REMOVE || advice == MADV_WIPEONFORK || advice == MADV_HWPOISON ||
         advice == kGuardInstall;
}

long advise(const void* address, size_t length, int advice, Call call) {
  const os::Range range = range_of(address, length);
  memory::note_page_advice(range, advice);
  if (is_passing_hint(advice)) return call();
  if (needs_private_pages(advice)) return SharedPages::with_private_pages(range, call);
  return SharedPages::with_own_mappings(
      range, call, [=](os::Range own) { os::sys(SYS_madvise, own.begin, own.size(), advice); });
}

const void* library_of(auto* function) {
  Dl_info place{};
  dladdr(reinterpret_cast<const void*>(function), &place);
  return place.dli_fbase;
}

bool belongs_to_allocator(void (*function)()) {
  // Where a program at a fixed address takes malloc's, everyone gets that of a stub.
  const void* library = library_of(function);
  return library == library_of(&malloc) || library == library_of(&valloc);
}

/// Whether a child gets its own memory and descriptors, and can run our handler as it starts.
bool is_like_fork(long flags) {
  return (flags & (CLONE_VM | CLONE_FILES | CLONE_SETTLS | CLONE_VFORK)) == 0;
}

/// For the ways to fork that run no handlers. A signal handler may use them whatever it has
/// interrupted, such as a malloc() that the holder of one of our locks waits for.
long with_fork_handlers(os::FunctionRef<long(driver::ForkLocks)> call) {
  const driver::ForkLocks held = driver::before_fork(os::Clock::now() + driver::kForkPatience);
  const long child = call(held);
  const int error = errno;
  driver::after_fork(held, child == 0);
  errno = error;
  return child;
}

}  // namespace

VERBATIM_WRAPPER(int, madvise, (void* address, size_t length, int advice)) {
  return static_cast<int>(advise(address, length, advice, [=]() -> long {
    return Next<"madvise", int(void*, size_t, int)>::function()(address, length, advice);
  }));
}

VERBATIM_WRAPPER(int, posix_madvise, (void* address, size_t length, int advice)) {
  const auto call = [=]() -> long {
    return Next<"posix_madvise", int(void*, size_t, int)>::function()(address, length, advice);
  };
  // libc ignores this one, since Linux's advice of the same number loses data.
  return static_cast<int>(advice == POSIX_MADV_DONTNEED ? call()
                                                        : advise(address, length, advice, call));
}

VERBATIM_WRAPPER(void*, mremap,
                 (void* address, size_t length, size_t new_length, int flags, void* new_address)) {
  return reinterpret_cast<void*>(SharedPages::with_private_pages(range_of(address, length), [=] {
    return reinterpret_cast<long>(
        Next<"mremap", void*(void*, size_t, size_t, int, ...)>::function()(
            address, length, new_length, flags, new_address));
  }));
}

/// What pthread_atfork() calls. Other libraries' constructors run before ours, and may call it.
VERBATIM_WRAPPER(int, __register_atfork,
                 (void (*prepare)(), void (*parent)(), void (*child)(), void* library)) {
  using Handler = void (*)();
  if (!driver::follows_forks() && !belongs_to_allocator(prepare != nullptr ? prepare : child)) {
    driver::follow_forks();
  }
  return Next<"__register_atfork", int(Handler, Handler, Handler, void*)>::function()(
      prepare, parent, child, library);
}

VERBATIM_WRAPPER(pid_t, _Fork, ()) {
  return static_cast<pid_t>(with_fork_handlers(
      [](driver::ForkLocks) -> long { return Next<"_Fork", pid_t()>::function()(); }));
}

VERBATIM_WRAPPER(int, clone,
                 (int (*start)(void*), void* stack, int flags, void* argument, pid_t* parent_tid,
                  void* tls, pid_t* child_tid)) {
  const auto call = [=](int (*function)(void*), void* data) {
    return Next<"clone", int(int (*)(void*), void*, int, void*, ...)>::function()(
        function, stack, flags, data, parent_tid, tls, child_tid);
  };
  if (start == nullptr || !is_like_fork(flags)) return call(start, argument);
  return static_cast<int>(with_fork_handlers([&](driver::ForkLocks held) -> long {
    auto begin = [=] {
      driver::after_fork(held, true);
      return start(argument);
    };
    return call([](void* data) { return (*static_cast<decltype(begin)*>(data))(); }, &begin);
  }));
}

/// Registration caches such as UCX's take over madvise() and mremap(), and then call this.
VERBATIM_WRAPPER(long, syscall, (long number, long a, long b, long c, long d, long e, long f)) {
  const auto call = [=] {
    return Next<"syscall", long(long, ...)>::function()(number, a, b, c, d, e, f);
  };
  const auto fork = [=](driver::ForkLocks) { return call(); };
  const auto* address = reinterpret_cast<const void*>(a);
  switch (number) {
    case SYS_madvise: return advise(address, b, static_cast<int>(c), call);
    case SYS_mremap: return SharedPages::with_private_pages(range_of(address, b), call);
    case SYS_mbind:
      return SharedPages::with_own_mappings(range_of(address, b), call, [=](os::Range own) {
        os::sys(SYS_mbind, own.begin, own.size(), c, d, e, f);
      });
    case SYS_fork: return with_fork_handlers(fork);
    case SYS_clone: return is_like_fork(a) && b == 0 ? with_fork_handlers(fork) : call();
    default: return call();
  }
}

}  // namespace verbatim::preload
