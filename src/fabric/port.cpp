#include "fabric/port.h"

namespace verbatim::fabric {

ibv_port_attr port_attributes(const Subnet& subnet, HostId id) {
  const Host& host = subnet[id];
  const Port& port = subnet.port_of(id);
  ibv_port_attr attributes{};
  attributes.state = ibv_port_state(port.state.load());
  attributes.phys_state = raw(port.physical_state());
  attributes.max_mtu = ibv_mtu(port.info.mtu_capacity);
  attributes.active_mtu = ibv_mtu(port.info.neighbour_mtu);
  attributes.max_msg_sz = limits::kMessageBytes;
  attributes.gid_tbl_len = static_cast<int>(gid_table_length(subnet.link));
  attributes.pkey_tbl_len = host.pkey_count;
  attributes.bad_pkey_cntr = host.bad_pkeys;
  attributes.qkey_viol_cntr = host.bad_qkeys;
  attributes.active_width = port.rate.width().code;
  attributes.active_speed = port.rate.speed().verbs_code;
  if (subnet.link == LinkLayer::kRoce) {
    attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
    attributes.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
    attributes.flags = IBV_QPF_GRH_REQUIRED;
    attributes.max_vl_num = 1;
    return attributes;
  }
  attributes.link_layer = IBV_LINK_LAYER_INFINIBAND;
  attributes.port_cap_flags = port.info.capabilities;
  attributes.port_cap_flags2 = port.info.capabilities2;
  attributes.max_vl_num = port.info.lane_capacity;
  attributes.lid = raw(port.lid());
  attributes.lmc = port.info.lmc;
  attributes.sm_lid = raw(port.info.manager_lid.get());
  attributes.sm_sl = port.info.manager_level;
  attributes.subnet_timeout = port.info.subnet_timeout;
  return attributes;
}

}  // namespace verbatim::fabric
