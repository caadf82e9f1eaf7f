#pragma once

#include "fabric/wire.h"
#include "os/fd.h"

namespace verbatim::broker {

/// A socket that is connected to one peer, and takes all that peer's packets past the filter. The
/// kernel looks up no route for them. Nothing is sent from it, since its IPv4 IDs are unknown.
class Shortcut {
 public:
  /// Takes an unbound socket. Throws where there can be none.
  Shortcut(const fabric::Listening& at, os::Fd socket, const Gid& peer);
  Shortcut(const Shortcut&) = delete;
  ~Shortcut() { block(); }

  int socket() const { return socket_.get(); }
  /// Lets nothing more in. Closing it would not, since a process has it too.
  void block();

 private:
  os::Fd socket_;
  Gid own_;
};

}  // namespace verbatim::broker
