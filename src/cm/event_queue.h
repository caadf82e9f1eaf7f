#pragma once

#include <functional>
#include <map>
#include <set>

#include "cm/protocol/event.h"

namespace verbatim::cm {

/// How a program names an id or a multicast join. It is not used twice.
enum class Handle : uint32_t {};

/// An event that the program has not fetched.
struct Notice {
  /// The id that must acknowledge it: for a connect request, the listener.
  Handle id;
  /// The new id of a connect request, or the join of a multicast event.
  Handle about;
  Event event;
};

/// A channel's events, oldest first. An id's can be taken out without a search.
class EventQueue {
 public:
  /// It is told whether there are events, after each change.
  explicit EventQueue(std::function<void(bool)> signal) : signal_(std::move(signal)) {}

  bool empty() const { return notices_.empty(); }

  void push(Notice notice) {
    by_id_.emplace(notice.id, ++last_place_);
    notices_.emplace(last_place_, std::move(notice));
    signal_(true);
  }

  Notice pop() {
    auto first = notices_.extract(notices_.begin());
    by_id_.erase({first.mapped().id, first.key()});
    signal_(!empty());
    return std::move(first.mapped());
  }

  /// Takes out an id's events, or only those about one thing.
  std::vector<Notice> take(Handle id, std::optional<Handle> about = std::nullopt) {
    std::vector<Notice> taken;
    for (auto next = by_id_.lower_bound({id, 0}); next != by_id_.end() && next->first == id;) {
      const auto current = next++;
      if (about && notices_.at(current->second).about != about) continue;
      taken.push_back(std::move(notices_.extract(current->second).mapped()));
      by_id_.erase(current);
    }
    signal_(!empty());
    return taken;
  }

 private:
  std::function<void(bool)> signal_;
  uint64_t last_place_ = 0;
  std::map<uint64_t, Notice> notices_;
  std::set<std::pair<Handle, uint64_t>> by_id_;
};

/// One open of the device.
struct Channel {
  EventQueue events;
  std::set<Handle> ids;
};

}  // namespace verbatim::cm
