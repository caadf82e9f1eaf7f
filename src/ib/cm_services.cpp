#include "ib/cm_services.h"

#include <cerrno>

namespace verbatim::cm {

IpHeader IpHeader::between(const Address& source, const Address& destination) {
  const bool ipv4 = destination.family == Family::kIpv4;
  const auto padded = [&](const Gid& ip) {
    return ipv4 ? Gid::with_prefix(0, Guid{ip.ipv4()}) : ip;
  };
  return {0,
          0,
          static_cast<uint8_t>(ipv4 ? 4 : 6),
          source.port,
          padded(source.ip),
          padded(destination.ip)};
}

Target Target::of(const Mad& request) {
  static_assert(offsetof(Req, service) == offsetof(SidrReq, service));
  const ServiceId service = request.read<Req>().service;
  const auto header = request.read<IpHeader>(attribute_of(request) == Attribute::kReq
                                                 ? offsetof(Req, private_data)
                                                 : offsetof(SidrReq, private_data));
  if (header.version != 0 || (header.ip_version != 4 && header.ip_version != 6)) return {service};
  const auto address = [&](const Gid& ip, uint16_t port) {
    return header.ip_version == 4 ? Address{Family::kIpv4, Gid::from_ipv4(ip.ipv4()), port}
                                  : Address{Family::kIpv6, ip, port};
  };
  return {service, address(header.source, header.source_port),
          address(header.destination, static_cast<uint16_t>(service))};
}

bool Binding::accepts(const Target& target) const {
  const Address& wanted = target.destination;
  if (target.service != service()) return false;
  if (address.family == Family::kIb) return true;
  if (wanted.family != address.family) {
    return wanted.family != Family::kNone && address.is_wildcard() && !family_only;
  }
  return address.is_wildcard() || address.ip == wanted.ip;
}

int Binding::conflict_with(const Binding& other) const {
  if (service() != other.service() || (reusable && other.reusable)) return 0;
  if (family_only && other.family_only && address.family != other.address.family) return 0;
  // Linux's choice of errors, which differs from that for sockets.
  if (address.is_wildcard() || other.address.is_wildcard()) return EADDRNOTAVAIL;
  const bool either_takes_all =
      address.family == Family::kIb || other.address.family == Family::kIb;
  return either_takes_all || address.ip == other.address.ip ? EADDRINUSE : 0;
}

}  // namespace verbatim::cm
