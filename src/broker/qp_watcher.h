#pragma once

#include <array>
#include <unordered_map>

#include "broker/event_loop.h"
#include "nic/queues/completer.h"

namespace verbatim::broker {

/// Does for a QP what a NIC does with nobody calling: retries, timeouts and flushes. It also
/// finishes what a stopped or dead process left half done, and is the adapter's atomic unit.
class QpWatcher {
 public:
  QpWatcher(EventLoop& loop, nic::Nic& nic, nic::Reader& reader)
      : loop_(loop), nic_(nic), reader_(reader) {}

  /// Looks at a QP at once, and then from time to time until it needs nothing.
  void watch(QpNumber qp);

 private:
  struct PendingEvent {
    uint32_t token = 0;
    os::Time since;
  };
  struct Watched {
    Watched(QpWatcher& watcher, QpNumber qp)
        : timer(watcher.loop_, [&watcher, qp] { watcher.visit(qp); }) {}

    EventLoop::Timer timer;
    os::Time last_change = os::Clock::now();
    /// Until the next visit, if it needs nothing of us.
    os::Duration nap{};
    uint64_t head = UINT64_MAX;
    std::array<PendingEvent, 2> events;
  };
  enum class Finding : uint8_t { kGone, kIdle, kWaiting, kMoving, kOwnerAtWork };

  void visit(QpNumber number);
  Finding inspect(QpNumber number, Watched& watched, bool keep_watching);
  bool event_is_pending(nic::QpCq cq, PendingEvent& pending);

  EventLoop& loop_;
  nic::Nic& nic_;
  nic::Reader& reader_;
  std::unordered_map<QpNumber, Watched> watched_;
};

}  // namespace verbatim::broker
