#include "broker/wire/shortcut.h"

#include <netinet/udp.h>
#include <sys/epoll.h>

#include "link/wire/socket.h"

namespace verbatim::broker {

using link::wire::UdpAddress;

Shortcut::Shortcut(EventLoop& loop, const link::wire::Reception& reception, os::Fd socket)
    : loop_(loop), reception_(reception), socket_(std::move(socket)) {
  const fabric::Listening& at = reception.nic.memory.subnet[reception.host].wire.at;
  own_ = at.address;
  require(own_.is_ipv4(), "IPv6 looks at the older sockets first");
  const auto set = [&](int level, int name, int value) {
    checked(link::wire::set_option(socket_.get(), level, name, value), "set up a shortcut");
  };
  // A connected socket upsets its group's filter, each kernel in its own way. Having an interface
  // keeps this one out of the group.
  set(SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(at.interface.index));
  set(SOL_SOCKET, SO_REUSEPORT, 1);
  set(SOL_UDP, UDP_GRO, 1);
  close();
  const auto address = UdpAddress::of(own_, 0);
  checked(os::sys(SYS_bind, socket_.get(), &address, address.size()), "bind a shortcut");
}

bool Shortcut::open(const Gid& peer) {
  if (connect(peer)) stragglers_.reset();
  return is_open();
}

void Shortcut::close() {
  stragglers_.emplace(loop_, socket_.get(), EPOLLIN, [this] {
    block();
    fabric::Station unshared{};
    receive(reception_, socket_.get(), unshared, os::Clock::now());
  });
}

bool Shortcut::connect(const Gid& peer) {
  const auto address = UdpAddress::of(peer, 0);
  return os::sys(SYS_connect, socket_.get(), &address, address.size()) == 0;
}

}  // namespace verbatim::broker
