#include "link/wire/socket.h"

#include <netinet/udp.h>

#include "ib/icrc.h"

namespace verbatim::link::wire {

UdpAddress UdpAddress::of(const Gid& ip, uint32_t interface) {
  if (ip.is_ipv4()) return {.ipv4 = {AF_INET, htobe16(kRocePort), {htobe32(ip.ipv4())}}};
  return {.ipv6 = {AF_INET6, htobe16(kRocePort), 0, std::bit_cast<in6_addr>(ip), interface}};
}

Gid UdpAddress::ip() const {
  return is_ipv4() ? Gid::from_ipv4(be32toh(ipv4.sin_addr.s_addr))
                   : std::bit_cast<Gid>(ipv6.sin6_addr);
}

os::Fd open_socket(const Gid& address) {
  // The kernel cuts this down to what the machine allows.
  constexpr int kBufferBytes = 4 << 20;
  const bool ipv4 = address.is_ipv4();
  os::Fd socket(checked(
      os::sys(SYS_socket, ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
      "open a UDP socket"));
  const auto set = [&](int level, int name, int value) {
    checked(set_option(socket.get(), level, name, value), "set up a UDP socket");
  };
  set(SOL_SOCKET, SO_RCVBUF, kBufferBytes);
  set(SOL_SOCKET, SO_SNDBUF, kBufferBytes);
  const int ip = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
  // This also makes the IPv4 ID, which the ICRC covers, count from zero within each send.
  set(ip, ipv4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, IP_PMTUDISC_PROBE);
  set(ip, ipv4 ? IP_TTL : IPV6_UNICAST_HOPS, kSocketHopLimit);
  // Other adapters rely on the ICRC and send no UDP checksum, which IPv6 would otherwise insist on.
  if (!ipv4) set(SOL_UDP, UDP_NO_CHECK6_RX, 1);
  return socket;
}

int measure_slowness(int socket) {
  constexpr std::chrono::nanoseconds kUsualAtMost{400};
  constexpr int kTries = 16;
  constexpr int64_t kMost = 8;
  os::Duration fastest = os::Duration::max();
  for (int tries = 0; tries < kTries; ++tries) {
    msghdr nowhere{};
    const os::Time start = os::Clock::now();
    os::sys(SYS_recvmsg, socket, &nowhere, MSG_DONTWAIT | MSG_PEEK);
    fastest = std::min(fastest, os::Clock::now() - start);
  }
  return static_cast<int>(std::clamp<int64_t>(fastest / kUsualAtMost, 1, kMost));
}

void report_routes(int socket, const Gid& address) {
  const bool ipv4 = address.is_ipv4();
  for (const int name :
       {ipv4 ? IP_RECVTTL : IPV6_RECVHOPLIMIT, ipv4 ? IP_RECVTOS : IPV6_RECVTCLASS}) {
    checked(set_option(socket, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, name, 1), "set up a UDP socket");
  }
}

}  // namespace verbatim::link::wire
