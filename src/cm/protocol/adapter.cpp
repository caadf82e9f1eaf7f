#include "cm/protocol/adapter.h"

#include "fabric/identity.h"

namespace verbatim::cm {
namespace {

constexpr uint8_t kPathBits = 0x7f;
constexpr uint32_t kFlowLabelBits = 0xfffff;

}  // namespace

std::optional<uint16_t> Adapter::index_of(PKey partition) const {
  const auto base = static_cast<uint16_t>(raw(partition) & ~kFullMember);
  if (base == 0) return std::nullopt;
  for (const PKey wanted : {PKey(base | kFullMember), PKey{base}}) {
    const auto table = host.pkeys();
    const auto found = std::find(table.begin(), table.end(), wanted);
    if (found != table.end()) return found - table.begin();
  }
  return std::nullopt;
}

ibv_ah_attr Adapter::address_vector(const PathRecord& path) const {
  ibv_ah_attr address{};
  address.dlid = raw(path.destination_lid.get());
  address.sl = path.service_level & 0xf;
  address.src_path_bits = (raw(path.source_lid.get()) ^ raw(Lid{host.lid})) & kPathBits;
  address.static_rate = path.rate.value();
  address.port_num = limits::kPort;
  if (is_roce() || path.hop_limit > 0 || path.destination_gid.is_multicast()) {
    address.is_global = 1;
    address.grh = {path.destination_gid.to_verbs(), path.flow_label & kFlowLabelBits,
                   host.index_of(path.source_gid).value_or(0), path.hop_limit, path.traffic_class};
  }
  return address;
}

MadAddress Adapter::peer_at(const PathRecord& path) const {
  const std::optional<uint16_t> partition = index_of(path.pkey);
  require(partition && host.index_of(path.source_gid), "the path does not start at this port");
  const ibv_ah_attr address = address_vector(path);
  return {.lid = path.destination_lid,
          .qp = kGeneralQp,
          .qkey = kGeneralQKey,
          .pkey_index = *partition,
          .path_bits = address.src_path_bits,
          .service_level = address.sl,
          .global = address.is_global != 0,
          .header = {path.source_gid, path.destination_gid, address.grh.flow_label,
                     path.traffic_class, path.hop_limit}};
}

ReqPath Adapter::to_request(const PathRecord& path) const {
  const bool local = !is_roce() && path.hop_limit <= 1;
  return {.local_lid = local ? path.source_lid.get() : kPermissiveLid,
          .remote_lid = local ? path.destination_lid.get() : kPermissiveLid,
          .local_gid = path.source_gid,
          .remote_gid = path.destination_gid,
          .flow_label = (path.flow_label & kFlowLabelBits) << 4,
          .rate = path.rate.value(),
          .traffic_class = path.traffic_class,
          .hop_limit = path.hop_limit,
          .subnet_local = local,
          .service_level = static_cast<uint8_t>(path.service_level & 0xf),
          .ack_timeout = ack_timeout_for(path.lifetime.value(), fabric::kAckDelay)};
}

PathRecord Adapter::reverse_path(const Req& req, const MadAddress& sender) const {
  const ReqPath& theirs = req.path;
  const bool has_lids = !is_roce() && theirs.local_lid != kPermissiveLid;
  return {.service_id = raw(req.service.get()),
          .destination_gid = theirs.local_gid,
          .source_gid = theirs.remote_gid,
          .destination_lid = has_lids ? theirs.local_lid.get() : sender.lid,
          .source_lid = Lid(raw(Lid{host.lid}) | sender.path_bits),
          .flow_label = theirs.flow_label >> 4,
          .hop_limit = theirs.hop_limit,
          .traffic_class = theirs.traffic_class,
          .reversible_and_count = PathRecord::kIsReversible,
          .pkey = req.pkey,
          .service_level = theirs.service_level,
          .mtu = Selected::exactly(req.mtu),
          .rate = Selected::exactly(theirs.rate),
          .lifetime = Selected::exactly(std::max(theirs.ack_timeout - 1, 0))};
}

PathRecord Adapter::reverse_path(const SidrReq& req, const MadAddress& sender) const {
  const GlobalHeader header = sender.global ? sender.header : GlobalHeader{host.gids().front()};
  return {.service_id = raw(req.service.get()),
          .destination_gid = header.destination,
          .source_gid = header.source,
          .destination_lid = sender.lid,
          .source_lid = Lid(raw(Lid{host.lid}) | sender.path_bits),
          .hop_limit = header.hop_limit,
          .pkey = req.pkey,
          .service_level = sender.service_level};
}

uint8_t ack_timeout_for(uint8_t packet_lifetime, uint8_t ack_delay) {
  constexpr int kLongest = 31;
  // The exponent of a sum is the larger one's, or one more if the two are close.
  const int round_trip = packet_lifetime + 1;
  const bool close = std::abs(round_trip - ack_delay) <= 1;
  return std::min(std::max<int>(round_trip, ack_delay) + (close ? 1 : 0), kLongest);
}

}  // namespace verbatim::cm
