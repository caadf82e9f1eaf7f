// The directory of a subnet that is one switch, with the built-in manager.

#include "subnet/directory.h"

#include <netinet/in.h>

namespace verbatim::subnet {

uint32_t ipv4_of(fabric::HostId host) { return INADDR_LOOPBACK + raw(host); }

fabric::HostId host_with_ipv4(const fabric::Subnet& subnet, uint32_t address) {
  const uint32_t index = address - INADDR_LOOPBACK;
  return index < subnet.host_count ? static_cast<fabric::HostId>(index) : fabric::kNoHost;
}

fabric::HostId host_with_gid(const fabric::Subnet& subnet, const Gid& gid) {
  return subnet.route(static_cast<Lid>(gid.ipv4()), gid);
}

std::optional<MadAddress> external_administrator(const fabric::Subnet& /*subnet*/,
                                                 fabric::HostId /*host*/) {
  return std::nullopt;
}

std::optional<PathRecord> find_path(const fabric::Subnet& subnet, fabric::HostId from,
                                    const Gid& to, PKey partition) {
  const fabric::HostId host = host_with_gid(subnet, to);
  if (host == fabric::kNoHost || !may_communicate(partition, kDefaultPKey)) return std::nullopt;
  const bool roce = subnet.link == LinkLayer::kRoce;
  return PathRecord{.destination_gid = to,
                    .source_gid = subnet[from].gids().front(),
                    .destination_lid = subnet[host].lid,
                    .source_lid = subnet[from].lid,
                    .hop_limit = static_cast<uint8_t>(roce ? 64 : 0),
                    .reversible_and_count = PathRecord::kIsReversible,
                    .pkey = kDefaultPKey,
                    .mtu = Selected::exactly(IBV_MTU_4096),
                    .rate = Selected::exactly(IBV_RATE_100_GBPS),
                    .lifetime = Selected::exactly(16)};
}

/// Groups are told apart by their GIDs here, so they can share a LID and need no record.
MulticastMemberRecord join_group(fabric::Connection& /*broker*/, const Gid& group, QKey qkey,
                                 MulticastMemberRecord::JoinState state) {
  require(group.is_multicast(), "the GID is not a group's");
  return {.group_gid = group,
          .qkey = qkey,
          .lid = Lid{0xc000},
          .mtu = Selected::exactly(IBV_MTU_4096),
          .pkey = kDefaultPKey,
          .rate = Selected::exactly(IBV_RATE_100_GBPS),
          .hop_limit = 1,
          .scope_and_state = state};
}

void leave_group(fabric::Connection& /*broker*/, const Gid& /*group*/,
                 MulticastMemberRecord::JoinState /*state*/) {}

}  // namespace verbatim::subnet
