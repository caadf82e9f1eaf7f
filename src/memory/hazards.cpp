#include "memory/hazards.h"

#include <sys/mman.h>

#include <array>

namespace verbatim::memory {
namespace {

bool is_device(std::string_view name) {
  return name.starts_with("/dev/") && !name.starts_with("/dev/shm/") &&
         !name.starts_with("/dev/zero") && !name.starts_with("/dev/hugepages/");
}

bool has_pinned_pages() {
  const os::Fd file(os::open_raw("/proc/self/status", O_RDONLY));
  std::array<char, 4096> buffer;
  const long size = os::sys_retry(SYS_read, file.get(), buffer.data(), buffer.size());
  const std::string_view text(buffer.data(), std::max(size, 0L));
  const size_t digits = text.find_first_of("0123456789", text.find("\nVmPin:"));
  return digits == std::string_view::npos || text[digits] != '0';
}

bool overlaps_stack(os::Range pages, os::Range area, uint64_t stack_pointer,
                    uint64_t thread_pointer) {
  // glibc's thread block starts at the thread pointer and is smaller than a page.
  const os::Range block{thread_pointer - os::kPageBytes, thread_pointer + os::kPageBytes};
  if (pages.overlaps(block)) return true;
  if (!area.contains(stack_pointer)) return false;
  // That block ends a thread's stack, which the kernel may have merged with the area above it.
  const bool ends_at_block = area.contains(thread_pointer) && thread_pointer > stack_pointer;
  return !ends_at_block || pages.begin < block.end;
}

}  // namespace

bool is_main_stack(const os::Area& area) { return area.name == "[stack]"; }

bool is_ordinary(const os::Area& area, os::FileId own_file) {
  return !area.shared && area.protection == (PROT_READ | PROT_WRITE) && area.file != own_file &&
         !is_main_stack(area) && !is_device(area.name) && !area.name.starts_with("/anon_hugepage");
}

bool pages_may_be_pinned(const os::MemoryMap& maps) {
  bool found = has_pinned_pages();
  maps.for_each(os::kAllAddresses, [&](const os::Area& area) {
    found = found || is_device(area.name) || area.name.starts_with("/[aio]") ||
            area.name.starts_with("anon_inode:[io_uring]");
    return !found;
  });
  return found;
}

bool is_locked(os::Range pages) {
  return os::sys(SYS_msync, pages.begin, pages.size(), MS_INVALIDATE) == -EBUSY;
}

bool holds_a_stack(os::Range pages, os::Range area, const ThreadFreezer& frozen) {
  const auto others = frozen.threads();
  return overlaps_stack(pages, area, reinterpret_cast<uint64_t>(__builtin_frame_address(0)),
                        reinterpret_cast<uint64_t>(__builtin_thread_pointer())) ||
         std::any_of(others.begin(), others.end(), [&](const FrozenThread& thread) {
           return overlaps_stack(pages, area, thread.stack_pointer, thread.thread_pointer);
         });
}

}  // namespace verbatim::memory
