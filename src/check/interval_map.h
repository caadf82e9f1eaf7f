#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace verbatim::check {

struct Range {
  uint64_t start = 0;
  uint64_t length = 0;

  uint64_t end() const { return start + length; }
  bool empty() const { return length == 0; }
  bool holds(Range part) const {
    return part.length <= length && part.start - start <= length - part.length;
  }
  Range operator&(Range other) const {
    const uint64_t first = std::max(start, other.start);
    return {first, std::max(first, std::min(end(), other.end())) - first};
  }
  bool overlaps(Range other) const { return !(*this & other).empty(); }
  bool operator==(const Range&) const = default;
};

/// A value for every byte, kept as runs of equal values.
template <class Value>
class IntervalMap {
 public:
  /// Calls `change(Range, Value&)` for each run within `range`, in order.
  template <class Change>
  void update(Range range, const Change& change) {
    if (range.empty()) return;
    auto run = split_at(range.start);
    for (uint64_t at = range.start; at < range.end(); at = run->second.end, ++run) {
      if (run == runs_.end() || run->first > at) {
        const uint64_t gap_end = run == runs_.end() ? range.end() : run->first;
        run = runs_.emplace_hint(run, at, Run{std::min(gap_end, range.end())});
      }
      if (run->second.end > range.end()) split(run, range.end());
      change(Range{at, run->second.end - at}, run->second.value);
      run = merge_with_previous(run);
    }
    if (run != runs_.end()) merge_with_previous(run);
  }

  /// Calls `look(Range, const Value&)` for the part within `range` of each run that has a value.
  template <class Look>
  void visit(Range range, const Look& look) const {
    auto run = runs_.upper_bound(range.start);
    if (run != runs_.begin()) --run;
    for (; run != runs_.end() && run->first < range.end(); ++run) {
      const Range part = range & Range{run->first, run->second.end - run->first};
      if (!part.empty()) look(part, run->second.value);
    }
  }

  void erase(Range range) {
    if (range.empty()) return;
    const auto first = split_at(range.start);
    runs_.erase(first, split_at(range.end()));
  }

  void clear() { runs_.clear(); }
  size_t size() const { return runs_.size(); }

 private:
  struct Run {
    uint64_t end;
    Value value{};
  };
  using Place = typename std::map<uint64_t, Run>::iterator;

  Place split(Place run, uint64_t at) {
    const auto second = runs_.emplace_hint(std::next(run), at, run->second);
    run->second.end = at;
    return second;
  }

  /// Returns the first run that starts at `at` or later.
  Place split_at(uint64_t at) {
    const auto next = runs_.lower_bound(at);
    if (next == runs_.begin() || std::prev(next)->second.end <= at) return next;
    return split(std::prev(next), at);
  }

  Place merge_with_previous(Place run) {
    if (run == runs_.begin()) return run;
    const auto previous = std::prev(run);
    if (previous->second.end != run->first || previous->second.value != run->second.value) {
      return run;
    }
    previous->second.end = run->second.end;
    runs_.erase(run);
    return previous;
  }

  std::map<uint64_t, Run> runs_;
};

}  // namespace verbatim::check
