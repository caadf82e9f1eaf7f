#include "cm/socket_address.h"

#include <netinet/in.h>

#include "os/error.h"

namespace verbatim::cm {
namespace {

/// struct sockaddr_ib, which only librdmacm's headers declare.
struct IbSocketAddress {
  sa_family_t family;
  Big<PKey> pkey;
  Big<uint32_t> flow;
  Gid gid;
  Big<uint64_t> service;
  Big<uint64_t> service_mask;
  uint64_t scope;
};

template <class Layout>
Layout read_as(std::span<const std::byte> bytes) {
  require(bytes.size() >= sizeof(Layout), "the address is too short for its family");
  Layout layout;
  std::memcpy(&layout, bytes.data(), sizeof layout);
  return layout;
}

template <class Layout>
uint16_t write_as(const Layout& layout, std::span<std::byte> bytes) {
  if (bytes.size() < sizeof layout) return 0;
  std::memcpy(bytes.data(), &layout, sizeof layout);
  return sizeof layout;
}

}  // namespace

SocketAddress SocketAddress::read(std::span<const std::byte> bytes) {
  switch (bytes.empty() ? AF_UNSPEC : read_as<sa_family_t>(bytes)) {
    case AF_UNSPEC: return {};
    case AF_INET: {
      const auto in = read_as<sockaddr_in>(bytes);
      return {{Family::kIpv4, Gid::from_ipv4(ntohl(in.sin_addr.s_addr)), ntohs(in.sin_port)}};
    }
    case AF_INET6: {
      const auto in = read_as<sockaddr_in6>(bytes);
      return {{Family::kIpv6, std::bit_cast<Gid>(in.sin6_addr), ntohs(in.sin6_port)},
              in.sin6_scope_id};
    }
    case AF_IB: {
      const auto ib = read_as<IbSocketAddress>(bytes);
      return {{Family::kIb, ib.gid, static_cast<uint16_t>(ib.service & ib.service_mask)},
              0,
              ib.pkey,
              ib.service,
              ib.service_mask};
    }
    default: fail(EAFNOSUPPORT, "the address is not IPv4, IPv6 or InfiniBand");
  }
}

uint16_t SocketAddress::write(std::span<std::byte> bytes) const {
  switch (family) {
    case Family::kIpv4:
      return write_as(sockaddr_in{AF_INET, htons(port), {htonl(ip.ipv4())}}, bytes);
    case Family::kIpv6:
      return write_as(sockaddr_in6{AF_INET6, htons(port), 0, std::bit_cast<in6_addr>(ip), scope},
                      bytes);
    case Family::kIb:
      return write_as(IbSocketAddress{AF_IB, pkey, 0, ip, service, service_mask, 0}, bytes);
    default: return 0;
  }
}

}  // namespace verbatim::cm
