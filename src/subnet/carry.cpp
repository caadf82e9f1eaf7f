#include "subnet/carry.h"

namespace verbatim::subnet {

std::optional<Arrival> carry(fabric::Subnet& subnet, fabric::HostId from, const MadPacket& packet) {
  const MadAddress& to = packet.peer;
  const fabric::HostId host =
      subnet.route(to.lid, to.global ? std::optional(to.header.destination) : std::nullopt);
  if (host == fabric::kNoHost) return std::nullopt;
  Arrival arrival{host, packet};
  MadAddress& source = arrival.packet.peer;
  source.lid = subnet[from].lid;
  source.qp = packet.mad.header.is_subnet_management() ? kSubnetQp : kGeneralQp;
  std::swap(source.header.source, source.header.destination);
  return arrival;
}

}  // namespace verbatim::subnet
