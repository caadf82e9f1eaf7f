#include "subnet/directory.h"

#include "subnet/paths.h"

namespace verbatim::subnet {

fabric::HostId host_with_ipv4(const fabric::Subnet& subnet, uint32_t address) {
  if (subnet.link == LinkLayer::kRoce) return subnet.present_host_with(Gid::from_ipv4(address));
  const uint32_t index = address - fabric::kFirstHostAddress;
  return index < subnet.host_count ? fabric::HostId(index) : fabric::kNoHost;
}

std::optional<MadAddress> external_administrator(const fabric::Subnet& subnet,
                                                 fabric::HostId host) {
  if (subnet.manager != fabric::PortId{}) return std::nullopt;
  const fabric::Port& port = subnet.port_of(host);
  const uint32_t places = port.partitions_for(kDefaultPKey);
  return MadAddress{.lid = port.info.manager_lid,
                    .qp = kGeneralQp,
                    .qkey = kGeneralQKey,
                    .pkey_index = uint16_t(places != 0 ? std::countr_zero(places) : 0),
                    .service_level = port.info.manager_level};
}

std::optional<PathRecord> find_path(const fabric::Subnet& subnet, fabric::HostId from,
                                    const Gid& to, PKey partition) {
  constexpr uint8_t kRoceHopLimit = 64;
  // Of a path to another machine, only our own port is known.
  const fabric::HostId peer = subnet.is_elsewhere(from, to) ? from : subnet.host_with(to);
  if (peer == fabric::kNoHost) return std::nullopt;
  const auto end = [&](fabric::HostId host) {
    return PathEnd{subnet[host].port, subnet.port_of(host).lid()};
  };
  std::optional<PathRecord> path = path_between(subnet, end(from), end(peer), partition);
  if (!path) return std::nullopt;
  path->destination_gid = to;
  path->source_gid = subnet[from].gids()[subnet[peer].index_of(to).value_or(0)];
  path->destination_lid = subnet[peer].lid;
  path->source_lid = subnet[from].lid;
  if (subnet.link == LinkLayer::kRoce) path->hop_limit = kRoceHopLimit;
  return path;
}

MulticastMemberRecord join_group(fabric::Connection& broker, const Gid& group, QKey qkey,
                                 MulticastMemberRecord::JoinState state) {
  require(group.is_multicast(), "the GID is not a group's");
  return broker.ask(fabric::JoinGroup{group, qkey, state}).reply.group;
}

void leave_group(fabric::Connection& broker, const Gid& group,
                 MulticastMemberRecord::JoinState state) {
  broker.ask(fabric::LeaveGroup{group, state});
}

}  // namespace verbatim::subnet
