#include "memory/hazards.h"

#include <sys/mman.h>

#include <array>

#include "os/folder.h"

/// Where glibc 2.35 and later keep a thread's rseq area, from its thread pointer.
extern "C" [[gnu::weak]] const ptrdiff_t __rseq_offset;  // NOLINT(*-reserved-identifier)

namespace verbatim::memory {
namespace {

bool is_device(std::string_view name) {
  return name.starts_with("/dev/") && !name.starts_with("/dev/shm/") &&
         !name.starts_with("/dev/zero") && !name.starts_with("/dev/hugepages/");
}

bool is_pinning_file(std::string_view name) {
  return name == "anon_inode:[io_uring]" || name.starts_with("anon_inode:[vfio") ||
         name.starts_with("/[aio]");
}

bool is_userfaultfd(std::string_view name) { return name == "anon_inode:[userfaultfd]"; }

/// It errs towards yes.
bool has_descriptor(bool (*matches)(std::string_view name)) {
  const os::Fd folder(os::open_raw("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY));
  return !os::for_each_numbered(folder.get(), [&](const char* entry, int /*fd*/) {
    std::array<char, 32> name;
    const long size = os::sys(SYS_readlinkat, folder.get(), entry, name.data(), name.size());
    return !matches({name.data(), static_cast<size_t>(std::max(size, 0L))});
  });
}

bool has_pinned_pages() {
  const os::Fd file(os::open_raw("/proc/thread-self/status", O_RDONLY));
  std::array<char, 4096> buffer;
  const long size = os::sys_retry(SYS_read, file.get(), buffer.data(), buffer.size());
  const std::string_view text(buffer.data(), std::max(size, 0L));
  const size_t digits = text.find_first_of("0123456789", text.find("\nVmPin:"));
  return digits == std::string_view::npos || text[digits] != '0';
}

bool overlaps_stack(os::Range pages, os::Range area, uint64_t stack_pointer,
                    uint64_t thread_pointer) {
  // No more than glibc's thread block, or it would take in the mapping next to the stack.
  constexpr uint64_t kThreadBlockBytes = 2304;
  const os::Range block{thread_pointer, thread_pointer + kThreadBlockBytes};
  const uint64_t rseq = thread_pointer + (&__rseq_offset != nullptr ? __rseq_offset : 0);
  if (pages.overlaps(block) || pages.contains(rseq)) return true;
  if (!area.contains(stack_pointer)) return false;
  // That block ends a thread's stack, which the kernel may have merged with the area above it.
  const bool ends_at_block = area.contains(thread_pointer) && thread_pointer > stack_pointer;
  return !ends_at_block || pages.begin < block.end;
}

}  // namespace

bool is_main_stack(const os::Area& area) { return area.name == "[stack]"; }

nic::Obstacle obstacle_in(const os::Area& area, os::FileId own_file) {
  if (is_device(area.name)) return nic::Obstacle::kDevice;
  if (area.name.starts_with("/anon_hugepage")) return nic::Obstacle::kHugePages;
  if (is_main_stack(area)) return nic::Obstacle::kStack;
  if (area.shared) return nic::Obstacle::kSharedMapping;
  if (area.file == own_file) return nic::Obstacle::kRetired;
  const bool plain = area.protection == (PROT_READ | PROT_WRITE);
  return plain ? nic::Obstacle::kNone : nic::Obstacle::kProtection;
}

bool pages_may_be_held(const os::MemoryMap& maps) {
  // Not every pin shows in VmPin, nor does every ring have both a descriptor and a mapping.
  bool found = has_pinned_pages() || has_descriptor([](std::string_view name) {
                 return is_pinning_file(name) || is_userfaultfd(name);
               });
  maps.for_each_of_a_file([&](const os::Area& area) {
    found = found || is_device(area.name) || is_pinning_file(area.name);
    return !found;
  });
  return found;
}

bool uses_userfaultfd() { return has_descriptor(is_userfaultfd); }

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
