#include "memory/page_mover.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>

#include "memory/hazards.h"
#include "nic/contexts/peers.h"

namespace verbatim::memory {
namespace {

using os::kPageBytes;
using os::Range;
using os::sys;

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

bool transfer(long call, int file, Range offsets, uint64_t address) {
  while (!offsets.empty()) {
    const long moved = os::sys_retry(call, file, address, offsets.size(), offsets.begin);
    if (moved <= 0) return false;
    offsets.begin += moved;
    address += moved;
  }
  return true;
}

/// Visits the runs of anonymous pages that have ever been touched.
bool for_each_touched(Range pages, os::FunctionRef<bool(Range)> visit) {
  constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;
  const os::Fd pagemap(os::open_raw("/proc/thread-self/pagemap", O_RDONLY));
  std::array<uint64_t, 256> entries;
  for (uint64_t base = pages.begin; base < pages.end; base += entries.size() * kPageBytes) {
    const uint64_t count = std::min<uint64_t>(entries.size(), (pages.end - base) / kPageBytes);
    const uint64_t first = base / kPageBytes * sizeof(uint64_t);
    if (!transfer(SYS_pread64, pagemap.get(), {first, first + count * sizeof(uint64_t)},
                  reinterpret_cast<uint64_t>(entries.data()))) {
      return visit({base, pages.end});
    }
    for (uint64_t begin = 0, end = 0; begin < count; begin = ++end) {
      while (end < count && (entries[end] & kPresentOrSwapped) != 0) ++end;
      if (end > begin && !visit({base + begin * kPageBytes, base + end * kPageBytes})) return false;
    }
  }
  return true;
}

/// A write fault that changes nothing, even if another thread stores at the same time.
void touch(uint64_t address) { asm volatile("lock orb $0, (%0)" : : "r"(address) : "memory"); }

bool remap(uint64_t from, uint64_t to, uint64_t bytes) {
  return sys(SYS_mremap, from, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to) >= 0;
}

void mark_as_moved(Range pages) {
  // fork() moves everything back first. A child made without it must not write to its parent.
  sys(SYS_madvise, pages.begin, pages.size(), MADV_DONTFORK);
  // Different advice splits the area, so that realloc() cannot grow it into a neighbour's part of
  // the file by an mremap() that we do not see. It fails, and realloc() copies instead.
  sys(SYS_madvise, pages.begin, kPageBytes, MADV_RANDOM);
}

/// The pages are briefly unmapped, so this takes nothing by reference: it may be among them.
bool swap_in(int file, Extent extent) {
  const Range pages = extent.pages;
  // Only a mapping that has been written to keeps its identity when it moves.
  touch(pages.begin);
  if (!remap(pages.begin, extent.parked_at, pages.size())) return false;
  if (sys(SYS_mmap, pages.begin, pages.size(), kReadWrite, MAP_SHARED | MAP_FIXED, file,
          pages.begin) < 0) {
    remap(extent.parked_at, pages.begin, pages.size());
    return false;
  }
  sys(SYS_madvise, extent.parked_at, pages.size(), MADV_DONTNEED);
  mark_as_moved(pages);
  return true;
}

bool unpark(const Extent& extent, int protection) {
  return sys(SYS_mprotect, extent.parked_at, extent.pages.size(), protection) == 0 &&
         remap(extent.parked_at, extent.pages.begin, extent.pages.size());
}

/// A write past the limit would raise SIGXFSZ.
bool file_size_is_limited() {
  rlimit limit{};
  sys(SYS_getrlimit, RLIMIT_FSIZE, &limit);
  return limit.rlim_cur != RLIM_INFINITY;
}

/// A coroutine may have made a stack of pages since they were moved.
bool is_running_on(Range pages) {
  const auto frame = reinterpret_cast<uint64_t>(__builtin_frame_address(0));
  return pages.overlaps({frame - kPageBytes, frame + kPageBytes});
}

}  // namespace

void PageMover::mark_again(Range pages) {
  sys(SYS_madvise, pages.begin, pages.size(), MADV_NORMAL);
  mark_as_moved(pages);
}

PageMover::StandIns::StandIns(PageMover& mover) : mover_(mover), usual_(mover) {
  if (mover.has_descriptors()) return;
  // Its offsets are addresses too.
  memory_ = os::Fd(os::open_raw("/proc/thread-self/mem", O_RDONLY));
  maps_ = os::Fd(os::open_raw("/proc/thread-self/maps", O_RDONLY));
  if (!memory_ || !maps_) return;
  mover = PageMover(memory_.get(), maps_.get());
  mover.file_id_ = usual_.file_id_;
}

bool PageMover::has_descriptors() const {
  return os::FileId::of(file_) == source_id_ && os::FileId::of(maps_fd_) == maps_id_;
}

bool PageMover::pages_are_held() const { return !has_descriptors() || pages_may_be_held(maps_); }

bool PageMover::copy_out(Range pages, bool all) const {
  const auto write = [&](Range run) { return transfer(SYS_pwrite64, file_, run, run.begin); };
  return all ? write(pages) : for_each_touched(pages, write);
}

bool PageMover::copy_back(const Extent& extent) const {
  const auto read = [&](Range run) {
    return transfer(SYS_pread64, file_, run, extent.part(run).parked_at);
  };
  const bool skips_holes = !extent.file_backed && source_id_ == file_id_;
  return skips_holes ? os::for_each_filled(file_, extent.pages, read) : read(extent.pages);
}

std::variant<Extent, nic::Obstacle> PageMover::move_out(Range pages,
                                                        const ThreadFreezer& frozen) const {
  using nic::Obstacle;
  Obstacle obstacle = Obstacle::kUnmapped;
  bool file_backed = false;
  maps_.for_each(pages, [&](const os::Area& area) {
    if (!area.range.contains(pages.begin)) return false;
    pages.end = std::min(pages.end, area.range.end);
    file_backed = area.file != os::FileId{};
    obstacle =
        holds_a_stack(pages, area.range, frozen) ? Obstacle::kStack : obstacle_in(area, file_id_);
    return false;
  });
  if (obstacle != Obstacle::kNone) return obstacle;
  if (!frozen) return Obstacle::kNoPtrace;
  if (is_locked(pages)) return Obstacle::kLocked;
  if (file_size_is_limited()) return Obstacle::kFileSizeLimit;
  if (pages_are_held()) return Obstacle::kPagesHeld;

  const long place = sys(SYS_mmap, 0, pages.size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (place < 0) return Obstacle::kNoMemory;
  const Extent extent{pages, static_cast<uint64_t>(place), file_backed};
  os::discard(file_, pages);
  if (copy_out(pages, file_backed) && swap_in(file_, extent)) return extent;
  sys(SYS_munmap, place, pages.size());
  os::discard(file_, pages);
  return Obstacle::kNoMemory;
}

void PageMover::for_each_mapped(const Extent& extent, PartVisitor visit) const {
  for (Range rest = extent.pages; const auto area = maps_.first_in(rest);) {
    Extent part = extent.part(area->range & rest);
    if (is_moved(*area)) {
      // Advice may have split only the parked mapping, and each piece goes its own way.
      if (const auto parked = maps_.first_in(part.parked())) {
        part.pages.end = part.pages.begin + (parked->range & part.parked()).end - part.parked_at;
      }
      visit(part, area->protection);
    }
    rest.begin = part.pages.end;
  }
}

bool PageMover::move_back(const Extent& extent, bool alone) const {
  if (!has_descriptors()) return false;
  uint64_t found = 0;
  bool left_file = true;
  for_each_mapped(extent, [&](const Extent& part, int protection) {
    const Range pages = part.pages;
    const bool locked = is_locked(pages);
    if (!alone || is_running_on(pages) || !copy_back(part) || !unpark(part, protection)) {
      map_privately(pages, pages.begin, protection);
      left_file = false;
    }
    if (locked) sys(SYS_mlock, pages.begin, pages.size());
    found += pages.size();
  });
  sys(SYS_munmap, extent.parked_at, extent.pages.size());
  if (found < extent.pages.size() && reclaim_strays(extent.pages)) left_file = false;
  if (!still_mapped(extent.pages)) os::discard(file_, extent.pages);
  return left_file;
}

void PageMover::lend(const Extent& part) {
  // Without ptrace, the child runs some of libc before it can adopt the copy.
  sys(SYS_madvise, part.pages.begin, part.pages.size(), MADV_DOFORK);
}

void PageMover::adopt_copy(const Extent& part, int protection) {
  // There is no copy if the program has kept its mapping from children.
  if (!unpark(part, protection)) sys(SYS_munmap, part.pages.begin, part.pages.size());
}

void PageMover::drop_copy(const Extent& part) {
  sys(SYS_madvise, part.pages.begin, part.pages.size(), MADV_DONTFORK);
  sys(SYS_madvise, part.parked_at, part.pages.size(), MADV_DONTNEED);
}

void PageMover::map_privately(Range pages, uint64_t offset, int protection) const {
  // The new mapping starts with the very same pages, and touching each makes it a private copy.
  if (sys(SYS_mmap, pages.begin, pages.size(), protection | kReadWrite, MAP_PRIVATE | MAP_FIXED,
          file_, offset) < 0) {
    return;
  }
  os::for_each_filled(file_, {offset, offset + pages.size()}, [&](Range run) {
    for (; !run.empty(); run.begin += kPageBytes) touch(pages.begin + (run.begin - offset));
    return true;
  });
  sys(SYS_mprotect, pages.begin, pages.size(), protection);
}

/// Missing pages have usually been unmapped, but a raw mremap() may have taken them elsewhere.
bool PageMover::reclaim_strays(Range offsets) const {
  bool found = false;
  maps_.for_each_of_a_file([&](const os::Area& area) {
    const Range mapped{area.offset, area.offset + area.range.size()};
    const bool window = mapped == mapped.rounded_out(nic::Peers::kWindowBytes);
    if (area.file == file_id_ && area.shared && !is_moved(area) && !window &&
        mapped.overlaps(offsets)) {
      map_privately(area.range, area.offset, area.protection);
      found = true;
    }
    return true;
  });
  return found;
}

/// True only if the process ran out of mappings on the way back. Its data then stays where it is.
bool PageMover::still_mapped(Range pages) const {
  bool found = false;
  maps_.for_each(pages, [&](const os::Area& area) { return !(found = is_moved(area)); });
  return found;
}

}  // namespace verbatim::memory
