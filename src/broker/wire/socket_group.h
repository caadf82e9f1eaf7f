#pragma once

#include <deque>

#include "link/wire/socket.h"

namespace verbatim::broker {

/// The sockets that share one address's port 4791, and the filter by which the kernel chooses among
/// them. The first gets all that is steered to no other. Closing one would renumber the rest, so
/// they last as long as the group.
class SocketGroup {
 public:
  /// Where the packets for one block of QP numbers go.
  struct Steering {
    uint32_t block;
    uint32_t socket;
  };

  /// Both take an unbound socket. This fails if anything else has the port.
  SocketGroup(const fabric::Listening& at, os::Fd socket);
  uint32_t add(os::Fd socket);
  /// Throws if the socket is of another network namespace, where the address is another's.
  void check_network(const os::Fd& socket) const;

  int operator[](uint32_t index) const { return sockets_[index].get(); }
  uint32_t size() const { return sockets_.size(); }

  void steer(std::span<const Steering> table);
  /// The kernel steers merged packets as one, so it may merge only while one process has them all.
  void allow_merging(bool allowed);

  uint32_t buffer_bytes() const;
  /// The largest that the interface's MTU leaves room for. Gives nothing if the interface has gone.
  std::optional<ibv_mtu> mtu() const;

 private:
  void bind(const os::Fd& socket) const;

  fabric::Listening at_;
  std::deque<os::Fd> sockets_;
};

}  // namespace verbatim::broker
