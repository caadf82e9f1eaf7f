#pragma once

#include <netinet/in.h>

#include "fabric/wire.h"
#include "os/fd.h"

/// The UDP sockets that carry RoCEv2.
namespace verbatim::link::wire {

union UdpAddress {
  sockaddr_in ipv4;
  sockaddr_in6 ipv6;

  /// Port 4791 of an address. Only a link-local one needs its interface.
  static UdpAddress of(const Gid& ip, uint32_t interface);

  bool is_ipv4() const { return ipv4.sin_family == AF_INET; }
  socklen_t size() const { return is_ipv4() ? sizeof ipv4 : sizeof ipv6; }
  Gid ip() const;
  uint16_t port() const { return be16toh(ipv4.sin_port); }
};

/// What a socket gives a packet that names none, which is quicker. Most programs ask for it.
inline constexpr int kSocketHopLimit = 255;

/// Not yet bound. It belongs to the caller's network namespace, wherever it is passed.
os::Fd open_socket(const Gid& address);

/// WirePort::slowness, from how long it takes to look at a socket.
int measure_slowness(int socket);

/// Has a socket tell each packet's hop limit and traffic class, which slows every read.
void report_routes(int socket, const Gid& address);

inline long set_option(int socket, int level, int name, int value) {
  return os::sys(SYS_setsockopt, socket, level, name, &value, sizeof value);
}

}  // namespace verbatim::link::wire
