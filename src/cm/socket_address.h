#pragma once

#include <sys/socket.h>

#include <span>

#include "ib/cm_services.h"

namespace verbatim::cm {

/// An address as a program gives it, with what it expects to get back beside the address itself.
struct SocketAddress : Address {
  uint32_t scope;
  /// Of Family::kIb only. The address is a service id, whose bits under the mask count.
  PKey pkey;
  uint64_t service;
  uint64_t service_mask;

  const Address& bare() const { return *this; }

  static SocketAddress of_port(const Gid& gid, PKey pkey, ServiceId service) {
    return {{Family::kIb, gid, static_cast<uint16_t>(service)}, 0, pkey, raw(service), UINT64_MAX};
  }

  /// Gives Family::kNone for AF_UNSPEC. Throws if the family is another, or does not fit.
  static SocketAddress read(std::span<const std::byte> bytes);
  /// Returns the size of the address, or zero if there is none or it does not fit.
  uint16_t write(std::span<std::byte> bytes) const;
};

}  // namespace verbatim::cm
