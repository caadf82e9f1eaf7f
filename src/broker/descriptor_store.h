#pragma once

#include <deque>
#include <map>
#include <optional>

#include "broker/event_loop.h"
#include "fabric/protocol.h"

namespace verbatim::broker {

/// The descriptors that processes have left for their peers, so that a stopped owner can be
/// reached.
class DescriptorStore {
 public:
  explicit DescriptorStore(EventLoop& loop) : loop_(loop) {}

  void add(fabric::ProcessId process, fabric::Handle handle, os::Fd descriptor);
  void remove(fabric::ProcessId process, fabric::Handle handle) { held_.erase({process, handle}); }
  void remove_all(fabric::ProcessId process);
  /// Null if there is none.
  const os::Fd* find(fabric::ProcessId process, fabric::Handle handle) const;

  /// Writes an event as soon as its pipe has room.
  void post(const fabric::PostEvent& event);

 private:
  struct Held {
    os::Fd descriptor;
    std::deque<fabric::Event> backlog;
    std::optional<EventLoop::Watch> room;
  };

  static void drain(Held& pipe);

  EventLoop& loop_;
  std::map<std::pair<fabric::ProcessId, fabric::Handle>, Held> held_;
};

}  // namespace verbatim::broker
