#include "subnet/builder.h"

#include <string>

#include "fabric/identity.h"
#include "fabric/location.h"

namespace verbatim::subnet {
namespace {

using fabric::Node;
using fabric::Port;
using fabric::PortId;
using fabric::Subnet;

/// The switches of a growing fabric form a tree. Each has its hosts, then its children, then its
/// parent.
constexpr uint32_t kHostsPerSwitch = 32;
constexpr uint32_t kChildren = 3;
constexpr uint8_t kUplink = kHostsPerSwitch + kChildren + 1;
constexpr uint64_t kSwitchGuidBase = fabric::kGuidBase + 0x80'0000;

PortInfo fresh_port_info(const Node& node, bool is_end_port) {
  constexpr uint8_t kEightLanes = 4;
  constexpr uint32_t kCapabilities = IBV_PORT_TRAP_SUP | IBV_PORT_SL_MAP_SUP |
                                     IBV_PORT_SYS_IMAGE_GUID_SUP | IBV_PORT_EXTENDED_SPEEDS_SUP |
                                     IBV_PORT_CAP_MASK2_SUP;
  constexpr uint32_t kOfAdapters =
      IBV_PORT_CM_SUP | IBV_PORT_CAP_MASK_NOTICE_SUP | IBV_PORT_CLIENT_REG_SUP;
  PortInfo info{};
  info.down_default = raw(PhysicalState::kPolling);
  info.neighbour_mtu = info.mtu_capacity = IBV_MTU_4096;
  info.operational_lanes = info.lane_capacity = kEightLanes;
  info.high_arbitration_capacity = info.low_arbitration_capacity = 8;
  if (!is_end_port) return info;
  info.gid_prefix = kDefaultGidPrefix;
  info.capabilities = kCapabilities | (node.is_switch() ? 0 : kOfAdapters);
  info.capabilities2 = uint16_t{IBV_PORT_LINK_WIDTH_2X_SUP | IBV_PORT_LINK_SPEED_HDR_SUP |
                                IBV_PORT_LINK_SPEED_NDR_SUP};
  info.guid_capacity = 1;
  info.response_time = 16;
  return info;
}

/// A port supports nothing better than its link has.
void set_rate(Port& port, LinkRate rate) {
  const auto and_slower = [](uint8_t code) { return code == 0 ? 0 : 2 * code - 1; };
  PortInfo& info = port.info;
  port.rate = rate;
  info.width_active = rate.width().code;
  info.width_enabled = info.width_supported = info.width_active | kLinkWidths[0].code;
  info.speed_active = rate.speed().code;
  info.speed_enabled = info.speed_supported = and_slower(info.speed_active);
  info.extended_active = rate.speed().extended_code;
  info.extended_enabled = info.extended_supported = and_slower(info.extended_active);
}

Node& add_node(Subnet& subnet, const fabric::NodeIdentity& identity) {
  const auto id = static_cast<fabric::NodeId>(subnet.node_count.load());
  Node& node = subnet.node_table[raw(id)];
  static_cast<fabric::NodeIdentity&>(node) = identity;
  node.port_base = subnet.last_port + 1 - node.first_port();
  subnet.last_port = raw(node.port(node.port_count));
  const uint32_t places = node.port_count + 1;
  node.lane_map_base = subnet.lane_map_count;
  subnet.lane_map_count += node.is_switch() ? places * places : places;
  if (node.is_switch()) {
    node.table = subnet.switch_count++;
    node.info.linear_capacity = kFirstMulticastLid;
    node.info.multicast_capacity = uint16_t{limits::kMulticastGroups};
    node.info.partition_capacity = uint16_t{fabric::kPKeysPerPort};
    node.info.enforces_inbound = node.info.enforces_outbound = 1;
    node.info.enhanced_port0 = node.enhanced_port0 ? 1 : 0;
  }
  for (int number = node.first_port(); number <= node.port_count; ++number) {
    Port& port = subnet[node.port(number)];
    port.node = id;
    port.number = number;
    port.host = fabric::kNoHost;
    port.guid = node.guid;
    port.state = number == 0 ? PortState::kActive : PortState::kDown;
    port.info = fresh_port_info(node, number == 0 || !node.is_switch());
    port.pkeys[0] = kDefaultPKey;
    set_rate(port, k4xEdr);
  }
  ++subnet.node_count;
  subnet.epoch |= 1;
  return node;
}

void add_cable(Subnet& subnet, PortId one, PortId other) {
  subnet[one].peer = other;
  subnet[other].peer = one;
  subnet.retrain(one);
}

fabric::HostId add_host(Subnet& subnet, PortId port,
                        uint32_t first_address = fabric::kFirstHostAddress) {
  const auto id = static_cast<fabric::HostId>(subnet.host_count.load());
  subnet[id].port = port;
  subnet[id].ipv4 = first_address + raw(id);
  subnet[port].host = id;
  subnet.show_addresses(port);
  ++subnet.host_count;
  return id;
}

Node& add_own_node(Subnet& subnet, NodeType type, uint8_t ports, Guid guid, std::string_view name) {
  fabric::NodeIdentity identity{type, ports, false, fabric::kPartId, fabric::kVendorId, guid, guid};
  name.copy(identity.description.data(), identity.description.size());
  return add_node(subnet, identity);
}

/// Peers tell machines apart by their GUIDs.
Guid guid_at(const Gid& address) {
  constexpr uint64_t kOwnBits = 0xff'ffff'ffff;
  const uint64_t own =
      address.is_ipv4() ? address.ipv4() : std::hash<std::string>()(to_string(address));
  return Guid{(fabric::kGuidBase & ~kOwnBits) | (own & kOwnBits)};
}

/// Each switch is followed by its hosts.
const Node& growing_switch(const Subnet& subnet, uint32_t index) {
  return subnet.node_table[index * (kHostsPerSwitch + 1)];
}

void add_growing_switch(Subnet& subnet) {
  const uint32_t index = subnet.switch_count;
  const Node& node = add_own_node(subnet, NodeType::kSwitch, kUplink, Guid{kSwitchGuidBase + index},
                                  "switch-" + std::to_string(index));
  if (index == 0) return;
  const Node& parent = growing_switch(subnet, (index - 1) / kChildren);
  add_cable(subnet, node.port(kUplink), parent.port(kHostsPerSwitch + 1 + (index - 1) % kChildren));
}

}  // namespace

void build(Subnet& subnet, const Topology& topology) {
  for (const Topology::Node& described : topology.nodes) {
    const Node& node = add_node(subnet, described.identity);
    for (int number = node.first_port(); number <= node.port_count; ++number) {
      const Topology::Port& given = described.ports[number];
      Port& port = subnet[node.port(number)];
      port.guid = given.guid;
      port.info.lid = given.lid;
      port.info.lmc = given.lmc;
      set_rate(port, given.rate);
      if (given.peer_port == 0) continue;
      if (node.type == NodeType::kAdapter) add_host(subnet, node.port(number));
      if (std::pair(given.peer_node, given.peer_port) <
          std::pair<uint32_t, uint8_t>(raw(port.node), number)) {
        add_cable(subnet, node.port(number),
                  subnet.node_table[given.peer_node].port(given.peer_port));
      }
    }
  }
}

fabric::HostId add_named_host(Subnet& subnet, std::string_view name,
                              const std::optional<fabric::Listening>& listening) {
  const uint32_t index = subnet.host_count;
  require(index < kMaxNamedHosts, "a fabric holds at most 16384 named hosts", ENOSPC);
  if (index % kHostsPerSwitch == 0) add_growing_switch(subnet);
  const Guid guid = listening ? guid_at(listening->address) : Guid{fabric::kGuidBase + index + 1};
  const Node& node = add_own_node(subnet, NodeType::kAdapter, 1, guid,
                                  std::string(name) + " " + fabric::kDeviceName);
  if (listening) {
    subnet.hosts[index].wire.listens = true;
    subnet.hosts[index].wire.at = *listening;
  }
  // A listener may have taken the address that goes with this number.
  uint32_t first_address = fabric::kFirstHostAddress;
  while (subnet.host_with(Gid::from_ipv4(first_address + index)) != fabric::kNoHost)
    first_address += 1U << 16;
  const fabric::HostId host = add_host(subnet, node.port(1), first_address);
  add_cable(subnet, node.port(1),
            growing_switch(subnet, index / kHostsPerSwitch).port(1 + index % kHostsPerSwitch));
  return host;
}

}  // namespace verbatim::subnet
