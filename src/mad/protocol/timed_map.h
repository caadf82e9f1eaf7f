#pragma once

#include <map>
#include <optional>

#include "os/clock.h"

namespace verbatim::mad {

/// A multimap in which each entry has a deadline. Equal keys and equal times keep their order.
template <class Key, class Value>
class TimedMap {
  using Due = std::pair<os::Time, uint64_t>;
  struct Entry : Value {
    Due due;
  };

 public:
  using Place = typename std::multimap<Key, Entry>::iterator;

  Place add(const Key& key, Value value, os::Time deadline) {
    const Due due{deadline, ++serial_};
    // Both nodes are made before either is linked, in case memory runs out.
    std::multimap<Key, Entry> staged;
    staged.emplace(key, Entry{std::move(value), due});
    Place& place = schedule_[due];
    return place = entries_.insert(staged.extract(staged.begin()));
  }

  void reschedule(Place place, os::Time deadline) {
    auto node = schedule_.extract(place->second.due);
    node.key() = place->second.due = {deadline, ++serial_};
    schedule_.insert(std::move(node));
  }

  Value take(Place place) {
    schedule_.erase(place->second.due);
    return std::move(static_cast<Value&>(entries_.extract(place).mapped()));
  }

  /// The first entry that does not come before `key`.
  std::optional<Place> from(const Key& key) {
    const auto place = entries_.lower_bound(key);
    return place != entries_.end() ? std::optional(place) : std::nullopt;
  }
  std::optional<Place> find(const Key& key) {
    const std::optional<Place> place = from(key);
    return place && (*place)->first == key ? place : std::nullopt;
  }

  os::Time deadline() const {
    return schedule_.empty() ? os::kNever : schedule_.begin()->first.first;
  }
  std::optional<Place> next_due(os::Time now) const {
    if (schedule_.empty() || deadline() > now) return std::nullopt;
    return schedule_.begin()->second;
  }

 private:
  std::multimap<Key, Entry> entries_;
  std::map<Due, Place> schedule_;
  uint64_t serial_ = 0;
};

}  // namespace verbatim::mad
