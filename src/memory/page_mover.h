#pragma once

#include <optional>

#include "memory/thread_freezer.h"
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

  Extent part(os::Range range) const {
    return {range, parked_at + (range.begin - pages.begin), file_backed};
  }
};

/// Moves pages into the memory file and back. It neither allocates nor locks, and between a copy
/// and its remapping it writes to nothing but its own stack.
class PageMover {
 public:
  PageMover(int file, int maps) : file_(file), file_id_(os::FileId::of(file)), maps_(maps) {}

  const os::MemoryMap& maps() const { return maps_; }
  os::FileId file_id() const { return file_id_; }
  bool is_moved(const os::Area& area) const {
    return area.file == file_id_ && area.shared && area.offset == area.range.begin;
  }

  /// Moves as much from the start of `pages` as lies in one area, if that is safe.
  std::optional<Extent> move_out(os::Range pages, const ThreadFreezer& frozen) const;

  /// Makes whatever is still mapped of an extent private again. This loses no store even if the
  /// freezer has failed, but the pages are then a private mapping of the file, not anonymous.
  void move_back(const Extent& extent, const ThreadFreezer& frozen) const;

 private:
  bool file_is_usable() const;
  bool copy_out(os::Range pages, bool all) const;
  bool copy_back(os::Range offsets, uint64_t to, bool all) const;
  bool swap_in(const Extent& extent) const;
  bool unpark(const Extent& extent, int protection) const;
  void map_privately(os::Range pages, uint64_t offset, int protection) const;
  void reclaim_strays(os::Range offsets) const;
  bool still_mapped(os::Range pages) const;

  int file_;
  os::FileId file_id_;
  os::MemoryMap maps_;
};

}  // namespace verbatim::memory
