#pragma once

#include <list>
#include <optional>

#include "broker/event_loop.h"

namespace verbatim::broker {

/// The processes that were started on a fabric or in a session, and so may yet open a device.
class Users {
 public:
  /// Whether a "NAME=value" of its environment shows a process to be one.
  using Marker = std::function<bool(std::string_view)>;

  /// `last_left` is called when those that are known have all ended.
  Users(EventLoop& loop, Marker marker, EventLoop::Callback last_left);

  void add(os::Fd pidfd);
  /// With none known, this looks for the children that they left running.
  bool any();

 private:
  struct User {
    os::Fd pidfd;
    std::optional<EventLoop::Watch> end;
  };

  EventLoop& loop_;
  Marker marker_;
  EventLoop::Callback last_left_;
  std::list<User> users_;
};

}  // namespace verbatim::broker
