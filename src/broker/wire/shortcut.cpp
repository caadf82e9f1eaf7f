#include "broker/wire/shortcut.h"

#include <netinet/udp.h>

#include "link/wire/socket.h"

namespace verbatim::broker {

using link::wire::UdpAddress;

Shortcut::Shortcut(const fabric::Listening& at, os::Fd socket, const Gid& peer)
    : socket_(std::move(socket)), own_(at.address) {
  const auto set = [&](int level, int name, int value) {
    checked(link::wire::set_option(socket_.get(), level, name, value), "set up a shortcut");
  };
  // A connected socket upsets its group's filter, each kernel in its own way. Having an interface
  // keeps this one out of the group, unless that has one too.
  require(!own_.is_link_local(), "a link-local address has no shortcut");
  set(SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(at.interface.index));
  set(SOL_SOCKET, SO_REUSEPORT, 1);
  set(SOL_UDP, UDP_GRO, 1);
  const auto near = UdpAddress::of(own_, 0);
  const auto far = UdpAddress::of(peer, 0);
  checked(os::sys(SYS_bind, socket_.get(), &near, near.size()), "bind a shortcut");
  // If it stayed unconnected, it would take everyone's packets.
  block();
  checked(os::sys(SYS_connect, socket_.get(), &far, far.size()), "connect a shortcut");
}

void Shortcut::block() {
  // An adapter sends itself no packets.
  const auto nobody = UdpAddress::of(own_, 0);
  os::sys(SYS_connect, socket_.get(), &nobody, nobody.size());
}

}  // namespace verbatim::broker
