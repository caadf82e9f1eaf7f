#include "broker/wire/socket_group.h"

#include <linux/filter.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>

#include <vector>

#include "nic/contexts/host_memory.h"

namespace verbatim::broker {
namespace {

using link::wire::set_option;

/// A filter must fit in 20 KB on older kernels. The broker serves the QPs beyond these.
constexpr size_t kMaxSteeredBlocks = 400;

/// Zero before Linux 5.14.
uint64_t network_of(int socket) {
  uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  os::sys(SYS_getsockopt, socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
  return cookie;
}

}  // namespace

SocketGroup::SocketGroup(const fabric::Listening& at, os::Fd socket) : at_(at) {
  // Bound before it is shared, so that it cannot join another fabric's group.
  bind(socket);
  link::wire::report_routes(socket.get(), at.address);
  checked(set_option(socket.get(), SOL_SOCKET, SO_REUSEPORT, 1), "share UDP port 4791");
  sockets_.push_back(std::move(socket));
}

void SocketGroup::check_network(const os::Fd& socket) const {
  require(!socket || network_of(socket.get()) == network_of((*this)[0]),
          "this fabric listens there in another network namespace; choose another --fabric", EBUSY);
}

uint32_t SocketGroup::add(os::Fd socket) {
  check_network(socket);
  checked(set_option(socket.get(), SOL_SOCKET, SO_REUSEPORT, 1), "share UDP port 4791");
  bind(socket);
  sockets_.push_back(std::move(socket));
  return size() - 1;
}

void SocketGroup::bind(const os::Fd& socket) const {
  const auto address = link::wire::UdpAddress::of(at_.address, at_.interface.index);
  checked(os::sys(SYS_bind, socket.get(), &address, address.size()), "listen on UDP port 4791");
}

void SocketGroup::steer(std::span<const Steering> table) {
  constexpr uint32_t kDestinationWord = 4;
  if (size() == 1) return;
  std::vector<sock_filter> filter{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kDestinationWord),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, nic::kQpContexts - 1),
      BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, std::countr_zero(nic::HostMemory::kBlockContexts))};
  for (const auto [block, socket] : table.first(std::min(table.size(), kMaxSteeredBlocks))) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, block, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, socket));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, 0));
  const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
  checked(os::sys(SYS_setsockopt, (*this)[0], SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
                  sizeof program),
          "steer packets among sockets");
}

void SocketGroup::allow_merging(bool allowed) {
  for (const os::Fd& socket : sockets_) set_option(socket.get(), SOL_UDP, UDP_GRO, allowed ? 1 : 0);
}

uint32_t SocketGroup::buffer_bytes() const {
  int bytes = 0;
  socklen_t size = sizeof bytes;
  checked(os::sys(SYS_getsockopt, (*this)[0], SOL_SOCKET, SO_RCVBUF, &bytes, &size),
          "size a socket");
  return bytes;
}

std::optional<ibv_mtu> SocketGroup::mtu() const {
  const uint32_t overhead =
      (at_.address.is_ipv4() ? 20 : 40) + sizeof(udphdr) + kMaxHeaderBytes + kIcrcBytes;
  ifreq request{};
  std::ranges::copy(at_.interface.name, request.ifr_name);
  if (os::sys(SYS_ioctl, (*this)[0], SIOCGIFMTU, &request) < 0) return std::nullopt;
  ibv_mtu mtu = IBV_MTU_4096;
  while (mtu > IBV_MTU_256 && bytes_of(mtu) + overhead > static_cast<uint32_t>(request.ifr_mtu)) {
    mtu = ibv_mtu(mtu - 1);
  }
  return mtu;
}

}  // namespace verbatim::broker
