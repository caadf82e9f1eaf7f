#pragma once

#include <bit>
#include <memory_resource>
#include <set>

#include "os/mapping.h"

namespace verbatim::memory {

/// Finds which of many ranges, overlapping in any way, meet a given one.
///
/// Ranges are sorted by size class and then by start. Within a class, one that reaches a given
/// address cannot start far before it.
template <class Id>
class RangeIndex {
 public:
  explicit RangeIndex(std::pmr::memory_resource* memory) : entries_(memory) {}

  void insert(os::Range range, Id id) { entries_.insert(entry_for(range, id)); }
  void erase(os::Range range, Id id) { entries_.erase(entry_for(range, id)); }

  bool overlaps(os::Range query) const {
    bool found = false;
    for_each_overlapping(query, [&](os::Range /*range*/, Id /*id*/) { return !(found = true); });
    return found;
  }

  /// Calls `visit(range, id)` until it returns false.
  template <class Visitor>
  void for_each_overlapping(os::Range query, Visitor visit) const {
    for (auto next = entries_.begin(); next != entries_.end();) {
      const int size_class = next->size_class;
      const uint64_t reach = std::min(query.begin, uint64_t{1} << size_class);
      for (auto entry = entries_.lower_bound({size_class, {query.begin - reach, 0}, Id{}});
           entry != entries_.end() && entry->size_class == size_class &&
           entry->range.begin < query.end;
           ++entry) {
        if (entry->range.overlaps(query) && !visit(entry->range, entry->id)) return;
      }
      next = entries_.lower_bound({size_class + 1, {}, Id{}});
    }
  }

 private:
  struct Entry {
    int size_class;
    os::Range range;
    Id id;
    auto operator<=>(const Entry&) const = default;
  };

  static Entry entry_for(os::Range range, Id id) {
    return {static_cast<int>(std::bit_width(range.size() - 1)), range, id};
  }

  std::pmr::set<Entry> entries_;
};

}  // namespace verbatim::memory
