#pragma once

#include <map>
#include <memory_resource>

#include "memory/page_mover.h"

namespace verbatim::memory {

/// Which of the program's pages have been moved.
class Extents {
 public:
  explicit Extents(std::pmr::memory_resource* memory) : by_end_(memory) {}

  size_t size() const { return by_end_.size(); }
  void add(const Extent& extent) { by_end_.emplace(extent.pages.end, extent); }

  /// Visits the extents that overlap `range`, whole.
  void for_each_in(os::Range range, os::FunctionRef<void(const Extent&)> visit) const {
    for (; const Extent* extent = first_in(range); range.begin = extent->pages.end) visit(*extent);
  }

  /// From the first moved page to the last.
  os::Range envelope() const {
    if (by_end_.empty()) return {};
    return {by_end_.begin()->second.pages.begin, by_end_.rbegin()->first};
  }

  /// The first extent that overlaps `range`, whole.
  const Extent* first_in(os::Range range) const {
    const auto found = by_end_.upper_bound(range.begin);
    return found != by_end_.end() && found->second.pages.overlaps(range) ? &found->second : nullptr;
  }

  /// The first run of `range` that has not been moved. It is empty if all has.
  os::Range first_gap(os::Range range) const {
    while (const Extent* extent = first_in(range)) {
      if (extent->pages.begin > range.begin) return {range.begin, extent->pages.begin};
      range.begin = extent->pages.end;
    }
    return range;
  }

  /// Forgets `part`, which lies within one extent.
  void remove(os::Range part) {
    const Extent whole = *first_in(part);
    by_end_.erase(whole.pages.end);
    for (const os::Range rest :
         {os::Range{whole.pages.begin, part.begin}, os::Range{part.end, whole.pages.end}}) {
      if (!rest.empty()) add(whole.part(rest));
    }
  }

 private:
  std::pmr::map<uint64_t, Extent> by_end_;
};

}  // namespace verbatim::memory
