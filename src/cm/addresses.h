#pragma once

#include <vector>

#include "cm/names.h"
#include "os/interfaces.h"

namespace verbatim::cm {

/// Which addresses a host may use, and which host each one reaches. See docs/connections.md.
class Addresses {
 public:
  Addresses(const fabric::Subnet& subnet, fabric::HostId self) : subnet_(subnet), self_(self) {}

  bool may_bind(const Address& address);
  /// Loopback, on a host that other machines reach. As on Linux, binding to it chooses no device.
  /// libfabric would otherwise give that address to its peers.
  bool is_private(const Address& address) const;
  /// The host to ask first, or kOtherMachine, or kNoHost if the address cannot be reached.
  fabric::HostId host_for(const Address& destination);
  /// This host's address towards a destination that it can reach.
  Gid source_for(const Address& destination) const;
  /// The GID by which a host's port is reached for this destination.
  Gid gid_of(fabric::HostId host, const Address& destination) const;

  static Gid loopback(Family family);

 private:
  bool is_this_machine(const Gid& ip);

  const fabric::Subnet& subnet_;
  fabric::HostId self_;
  std::vector<os::InterfaceAddress> interfaces_;
};

}  // namespace verbatim::cm
