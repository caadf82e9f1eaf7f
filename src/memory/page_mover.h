#pragma once

#include <variant>

#include "memory/thread_freezer.h"
#include "nic/contexts/contexts.h"
#include "os/fd.h"
#include "os/memory_map.h"

namespace verbatim::memory {

/// A run of the program's pages that now lives in its memory file, at an offset equal to its
/// address.
struct Extent {
  os::Range pages;
  /// Where the program's own mapping waits, emptied. Putting that very mapping back restores its
  /// advice, its NUMA policy and its file, and lets the kernel merge it with its neighbours again.
  uint64_t parked_at;
  bool file_backed;

  os::Range parked() const { return {parked_at, parked_at + pages.size()}; }
  Extent part(os::Range range) const {
    return {range, parked_at + (range.begin - pages.begin), file_backed};
  }
};

/// Moves pages into the memory file and back. It neither allocates nor locks, and between a copy
/// and its remapping it writes to nothing but its own stack.
class PageMover {
 public:
  class StandIns;

  PageMover(int file, int maps)
      : file_(file),
        file_id_(os::FileId::of(file)),
        maps_fd_(maps),
        maps_id_(os::FileId::of(maps)),
        maps_(maps) {}

  const os::MemoryMap& maps() const { return maps_; }
  int file() const { return file_; }
  int maps_file() const { return maps_fd_; }
  /// The program may have closed them.
  bool has_descriptors() const;
  os::FileId file_id() const { return file_id_; }
  bool is_moved(const os::Area& area) const {
    return area.file == file_id_ && area.shared && area.offset == area.range.begin;
  }

  /// Whether something else depends on the very pages that are mapped now, so that none may move
  /// in either direction.
  bool pages_are_held() const;

  /// Moves as much from the start of `pages` as lies in one area, if that is safe.
  std::variant<Extent, nic::Obstacle> move_out(os::Range pages, const ThreadFreezer& frozen) const;

  /// Makes whatever is still mapped of an extent private again, and returns whether it has left the
  /// file. Unless this thread runs `alone`, it becomes a private mapping of the file instead.
  bool move_back(const Extent& extent, bool alone) const;

  /// Visits what the program has not unmapped of an extent.
  using PartVisitor = os::FunctionRef<void(const Extent& part, int protection)>;
  void for_each_mapped(const Extent& extent, PartVisitor visit) const;
  /// Fills the parked mapping.
  bool copy_back(const Extent& extent) const;
  /// Gives moved pages back the advice that they need, after the program has given its own.
  static void mark_again(os::Range pages);

  // For a fork() that has to leave pages where they are. The child needs no descriptor.
  static void lend(const Extent& part);
  static void adopt_copy(const Extent& part, int protection);
  static void drop_copy(const Extent& part);

 private:
  bool copy_out(os::Range pages, bool all) const;
  void map_privately(os::Range pages, uint64_t offset, int protection) const;
  bool reclaim_strays(os::Range offsets) const;
  bool still_mapped(os::Range pages) const;

  int file_;
  os::FileId file_id_;
  /// What `file_` is, which differs only under StandIns.
  os::FileId source_id_ = file_id_;
  int maps_fd_;
  os::FileId maps_id_;
  os::MemoryMap maps_;
};

/// While one lasts, pages can come back even if the program has closed the mover's descriptors.
/// None may move out.
class PageMover::StandIns {
 public:
  explicit StandIns(PageMover& mover);
  StandIns(const StandIns&) = delete;
  ~StandIns() {
    if (memory_) mover_ = usual_;
  }

 private:
  PageMover& mover_;
  const PageMover usual_;
  os::Fd memory_;
  os::Fd maps_;
};

}  // namespace verbatim::memory
