#pragma once

#include <list>

#include "broker/event_loop.h"
#include "fabric/location.h"

namespace verbatim::broker {

/// The processes that were started on a fabric, and so may yet open its devices.
class Users {
 public:
  /// `last_left` is called when those that are known have all ended.
  Users(EventLoop& loop, const fabric::Location& location, EventLoop::Callback last_left);

  void add(os::Fd pidfd);
  /// With none known, this looks for the children that they left running.
  bool any();

 private:
  struct User {
    os::Fd pidfd;
    std::optional<EventLoop::Watch> end;
  };

  EventLoop& loop_;
  std::string marker_;
  EventLoop::Callback last_left_;
  std::list<User> users_;
};

}  // namespace verbatim::broker
