#include "subnet/paths.h"

#include "fabric/route.h"

namespace verbatim::subnet {

std::optional<PathRecord> path_between(const fabric::Subnet& subnet, PathEnd from, PathEnd to,
                                       std::optional<PKey> partition) {
  constexpr uint8_t kPacketLifetime = 16;
  const fabric::Port& source = subnet[from.port];
  const fabric::Port& destination = subnet[to.port];
  const auto* key = std::find_if(source.pkeys.begin(), source.pkeys.end(), [&](PKey own) {
    return (!partition || may_communicate(own, PKey(raw(*partition) | kFullMember))) &&
           destination.partitions_for(own) != 0;
  });
  if (key == source.pkeys.end()) return std::nullopt;
  const PKey answer = destination.pkeys[std::countr_zero(destination.partitions_for(*key))];

  uint32_t rate = UINT32_MAX;
  uint8_t mtu = IBV_MTU_4096;
  const auto narrow_to = [&](fabric::PortId port) {
    rate = std::min(rate, subnet[port].rate.total());
    mtu = std::min(mtu, uint8_t{subnet[port].info.neighbour_mtu});
  };
  for (const auto& [start, end, used] : {std::tuple(from, to, *key), {to, from, answer}}) {
    const fabric::Route route = fabric::trace(subnet, start.port, end.lid, used);
    if (!route.arrives() || route.end != end.port) return std::nullopt;
    if (route.length == 0) narrow_to(start.port);
    route.for_each_link(subnet, start.port, narrow_to);
  }
  return PathRecord{.destination_gid = destination.gid(),
                    .source_gid = source.gid(),
                    .destination_lid = to.lid,
                    .source_lid = from.lid,
                    .reversible_and_count = PathRecord::kIsReversible,
                    .pkey = *key,
                    .mtu = Selected::exactly(mtu),
                    .rate = Selected::exactly(path_rate_code(rate)),
                    .lifetime = Selected::exactly(kPacketLifetime)};
}

}  // namespace verbatim::subnet
