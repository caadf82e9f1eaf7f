#pragma once

#include <optional>

#include "broker/event_loop.h"
#include "link/wire/reception.h"

namespace verbatim::broker {

/// A socket that is connected to one peer, and takes all that peer's packets past the filter. The
/// kernel looks up no route for them. Nothing is sent from it, since its IPv4 IDs are unknown.
class Shortcut {
 public:
  /// Takes an unbound socket. If this throws, it stays unbound.
  Shortcut(EventLoop& loop, const link::wire::Reception& reception, os::Fd socket);
  Shortcut(const Shortcut&) = delete;
  ~Shortcut() { block(); }

  /// Once this has succeeded, the caller has the socket read.
  bool open(const Gid& peer);
  /// Has the broker serve whatever still comes. The caller must have stopped watching it.
  void close();
  bool is_open() const { return !stragglers_; }
  int socket() const { return socket_.get(); }
  /// Lets nothing more in. Closing the socket would not, since a process has it too.
  void block() { connect(own_); }

 private:
  bool connect(const Gid& peer);

  EventLoop& loop_;
  link::wire::Reception reception_;
  os::Fd socket_;
  /// An adapter sends itself no packets.
  Gid own_;
  /// Blocking fails while the interface is down.
  std::optional<EventLoop::Watch> stragglers_;
};

}  // namespace verbatim::broker
