#pragma once

#include "ib/cm_messages.h"

/// Services that are named by an IP address and a port (annex A11).
namespace verbatim::cm {

enum class Family : uint8_t { kNone, kIpv4, kIpv6, kIb };

enum class PortSpace : uint16_t { kIpoib = 0x0002, kTcp = 0x0106, kUdp = 0x0111, kIb = 0x013f };

constexpr ServiceId service_id(PortSpace space, uint16_t port) {
  return ServiceId{uint64_t{raw(space)} << 16 | port};
}

struct Address {
  Family family;
  /// An IPv4 address is in its mapped form. Family::kIb has a port's GID here.
  Gid ip;
  uint16_t port;

  static Address wildcard(Family family) {
    return {family, family == Family::kIpv4 ? Gid::from_ipv4(0) : Gid{}};
  }
  bool is_wildcard() const { return ip == Gid{} || ip == Gid::from_ipv4(0); }
};

/// What starts the private data of a request between IP addresses.
struct IpHeader {
  uint8_t version;
  uint8_t spare : 4, ip_version : 4;
  Big<uint16_t> source_port;
  Gid source;
  Gid destination;

  static IpHeader between(const Address& source, const Address& destination);
};
static_assert(sizeof(IpHeader) == 36);

/// Whom a REQ or a SIDR_REQ asks for. Without an IpHeader, both addresses are of Family::kNone.
struct Target {
  ServiceId service;
  Address source;
  Address destination;

  static Target of(const Mad& request);
};

/// An address that a program holds.
struct Binding {
  PortSpace space;
  Address address;
  bool reusable;
  /// Keeps a wildcard from covering the other IP family.
  bool family_only;

  ServiceId service() const { return service_id(space, address.port); }
  bool accepts(const Target& target) const;
  /// Why the two cannot share a port on one host, as an errno value, or else zero.
  int conflict_with(const Binding& other) const;
};

}  // namespace verbatim::cm
