#include "cm/ucma_abi.h"

namespace verbatim::cm::abi {
namespace {

constexpr uint32_t kPrimaryPath = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
/// Devices have an index only through netlink.
constexpr uint32_t kNoDeviceIndex = UINT32_MAX;

template <class Field>
std::span<std::byte> room_in(Field& field) {
  return std::as_writable_bytes(std::span(&field, 1));
}

ib_uverbs_ah_attr describe(const ibv_ah_attr& address) {
  const ibv_global_route& route = address.grh;
  ib_uverbs_ah_attr result{
      {{}, route.flow_label, route.sgid_index, route.hop_limit, route.traffic_class},
      address.dlid,
      address.sl,
      address.src_path_bits,
      address.static_rate,
      address.is_global,
      address.port_num};
  std::memcpy(result.grh.dgid, &route.dgid, sizeof route.dgid);
  return result;
}

template <class Parameters>
void put_private_data(Parameters& parameters, const Offer& offer) {
  std::copy(offer.private_data.begin(), offer.private_data.end(), parameters.private_data);
  parameters.private_data_len = offer.private_data.size();
}

}  // namespace

Offer offer_from(const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece) {
  return {.qp = QpNumber{parameters.qp_num},
          .qkey = QKey{parameters.qkey},
          .responder_resources = parameters.responder_resources,
          .initiator_depth = parameters.initiator_depth,
          .retries = parameters.retry_count,
          .rnr_retries = parameters.rnr_retry_count,
          .srq = parameters.srq != 0,
          .flow_control = parameters.flow_control != 0,
          .vendor = {ece.vendor_id, ece.attr_mod},
          .private_data = {parameters.private_data,
                           parameters.private_data + parameters.private_data_len}};
}

PathRecord path_from(std::span<const std::byte> records) {
  ib_path_rec_data record{};
  require(records.size() % sizeof record == 0, "the option is not a list of path records");
  for (; !records.empty(); records = records.subspan(sizeof record)) {
    std::memcpy(&record, records.data(), sizeof record);
    if (record.flags == kPrimaryPath) return std::bit_cast<PathRecord>(record.path_rec);
  }
  fail(EINVAL, "none of the records is a primary path in both directions");
}

rdma_ucm_event_resp describe(const Event& event, bool datagram) {
  const Offer& offer = event.offer;
  rdma_ucm_event_resp result{.event = raw(event.type),
                             .status = static_cast<uint32_t>(event.status),
                             .ece = {offer.vendor.vendor, offer.vendor.options}};
  if (datagram) {
    result.param.ud = {raw(offer.qp), raw(offer.qkey), describe(event.address)};
    put_private_data(result.param.ud, offer);
  } else {
    result.param.conn = {.qp_num = raw(offer.qp),
                         .srq = offer.srq,
                         .responder_resources = offer.responder_resources,
                         .initiator_depth = offer.initiator_depth,
                         .flow_control = offer.flow_control,
                         .retry_count = offer.retries,
                         .rnr_retry_count = offer.rnr_retries};
    put_private_data(result.param.conn, offer);
  }
  return result;
}

ib_uverbs_qp_attr describe(const QpStep& step) {
  const ibv_qp_attr& qp = step.attributes;
  return {.qp_attr_mask = static_cast<uint32_t>(step.mask),
          .qp_state = qp.qp_state,
          .path_mtu = qp.path_mtu,
          .qkey = qp.qkey,
          .rq_psn = qp.rq_psn,
          .sq_psn = qp.sq_psn,
          .dest_qp_num = qp.dest_qp_num,
          .qp_access_flags = qp.qp_access_flags,
          .ah_attr = describe(qp.ah_attr),
          .pkey_index = qp.pkey_index,
          .max_rd_atomic = qp.max_rd_atomic,
          .max_dest_rd_atomic = qp.max_dest_rd_atomic,
          .min_rnr_timer = qp.min_rnr_timer,
          .port_num = limits::kPort,
          .timeout = qp.timeout,
          .retry_cnt = qp.retry_cnt,
          .rnr_retry = qp.rnr_retry};
}

ib_path_rec_data describe(const PathRecord& path) {
  ib_path_rec_data result{kPrimaryPath};
  std::memcpy(result.path_rec, &path, sizeof path);
  return result;
}

rdma_ucm_query_route_resp route_of(const Identifier& id, Guid device) {
  rdma_ucm_query_route_resp result{.ibdev_index = kNoDeviceIndex};
  id.source().write(room_in(result.src_addr));
  id.destination().write(room_in(result.dst_addr));
  if (!id.has_device()) return result;
  const PathRecord& path = id.path();
  result.node_guid = htobe64(raw(device));
  result.port_num = limits::kPort;
  result.num_paths = id.has_route() ? 1 : 0;
  result.ib_route[0] = {.dlid = htobe16(raw(path.destination_lid.get())),
                        .slid = htobe16(raw(path.source_lid.get())),
                        .flow_label = htobe32(path.flow_label),
                        .reversible = 1,
                        .mtu = path.mtu.value(),
                        .pkey = htobe16(raw(path.pkey.get())),
                        .hop_limit = path.hop_limit,
                        .traffic_class = path.traffic_class,
                        .numb_path = 1,
                        .sl = static_cast<uint8_t>(path.service_level & 0xf),
                        .mtu_selector = path.mtu.selector(),
                        .rate_selector = path.rate.selector(),
                        .rate = path.rate.value(),
                        .packet_life_time_selector = path.lifetime.selector(),
                        .packet_life_time = path.lifetime.value()};
  std::memcpy(result.ib_route[0].dgid, &path.destination_gid, sizeof(Gid));
  std::memcpy(result.ib_route[0].sgid, &path.source_gid, sizeof(Gid));
  return result;
}

rdma_ucm_query_addr_resp addresses_of(const Identifier& id, Guid device, bool as_gids) {
  const PathRecord& path = id.path();
  const auto shown = [&](const SocketAddress& address, const Gid& gid) {
    if (!as_gids || address.family == Family::kIb) return address;
    return SocketAddress::of_port(gid, path.pkey, service_id(id.binding().space, address.port));
  };
  rdma_ucm_query_addr_resp result{.ibdev_index = kNoDeviceIndex};
  result.src_size = shown(id.source(), path.source_gid).write(room_in(result.src_addr));
  result.dst_size = shown(id.destination(), path.destination_gid).write(room_in(result.dst_addr));
  if (id.has_device()) {
    result.node_guid = htobe64(raw(device));
    result.port_num = limits::kPort;
    result.pkey = htobe16(raw(path.pkey.get()));
  }
  return result;
}

}  // namespace verbatim::cm::abi
