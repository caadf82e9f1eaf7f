#include "cm/addresses.h"

#include "subnet/carry.h"

namespace verbatim::cm {

Gid Addresses::loopback(Family family) {
  return family == Family::kIpv4 ? Gid::from_ipv4(INADDR_LOOPBACK) : Gid::with_prefix(0, Guid{1});
}

bool Addresses::is_this_machine(const Gid& ip) {
  const auto is_listed = [&] {
    return std::ranges::count(interfaces_, ip.bytes, &os::InterfaceAddress::ip) != 0;
  };
  if (is_loopback(ip) || is_listed()) return true;
  if (auto fresh = os::interface_addresses()) interfaces_ = std::move(*fresh);
  return is_listed();
}

bool Addresses::may_bind(const Address& address) {
  if (address.is_wildcard()) return true;
  if (names_one_host(subnet_, address.ip)) return host_with(subnet_, address.ip) == self_;
  return is_this_machine(address.ip);
}

bool Addresses::is_private(const Address& address) const {
  const fabric::WirePort& wire = subnet_[self_].wire;
  return wire.listens && is_loopback(address.ip) && !is_loopback(wire.at.address);
}

fabric::HostId Addresses::host_for(const Address& destination) {
  if (const fabric::HostId host = host_with(subnet_, destination.ip); host != fabric::kNoHost) {
    return host;
  }
  // Another fabric may listen on any other address of this machine.
  if (subnet_.is_elsewhere(self_, destination.ip) && !is_private(destination)) {
    return subnet::kOtherMachine;
  }
  return is_this_machine(destination.ip) ? self_ : fabric::kNoHost;
}

Gid Addresses::source_for(const Address& destination) const {
  const Gid& ip = destination.ip;
  const fabric::WirePort& wire = subnet_[self_].wire;
  if (wire.listens && ip.is_ipv4() == wire.at.address.is_ipv4()) return wire.at.address;
  const bool on_fabric = ip.is_multicast() || host_with(subnet_, ip) != fabric::kNoHost;
  if (!on_fabric && destination.family != Family::kIb) return ip;
  return ip.is_ipv4() ? Gid::from_ipv4(subnet_[self_].ipv4) : gid_of(self_, destination);
}

Gid Addresses::gid_of(fabric::HostId host, const Address& destination) const {
  const Gid& ip = destination.ip;
  if (host == subnet::kOtherMachine) return ip;
  const auto gids = subnet_[host].gids();
  const auto alike = std::find_if(gids.begin(), gids.end(), [&](const Gid& gid) {
    return gid.is_ipv4() == ip.is_ipv4() && gid.is_link_local() == ip.is_link_local();
  });
  return alike == gids.end() ? gids.front() : *alike;
}

}  // namespace verbatim::cm
