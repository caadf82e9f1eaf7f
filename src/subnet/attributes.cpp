#include "subnet/attributes.h"

#include "fabric/identity.h"

namespace verbatim::subnet {

NodeInfo node_info(const fabric::Subnet& subnet, fabric::PortId entry) {
  const fabric::Node& node = subnet.node_of(entry);
  return {.base_version = 1,
          .class_version = 1,
          .type = node.type,
          .port_count = node.port_count,
          .system_guid = node.system_guid,
          .guid = node.guid,
          .port_guid = subnet[entry].guid,
          .partition_capacity = uint16_t{fabric::kPKeysPerPort},
          .device_id = node.device_id,
          .revision = fabric::kHardwareVersion,
          .local_port = subnet[entry].number,
          .vendor_id = node.vendor_id};
}

PortInfo port_info(const fabric::Subnet& subnet, fabric::PortId id, fabric::PortId entry) {
  const fabric::Port& port = subnet[id];
  PortInfo info = port.info;
  info.local_port = subnet[entry].number;
  info.state = port.state;
  info.physical_state = port.physical_state();
  if (port.host != fabric::kNoHost) {
    info.pkey_violations = std::min<uint32_t>(subnet[port.host].bad_pkeys, UINT16_MAX);
    info.qkey_violations = std::min<uint32_t>(subnet[port.host].bad_qkeys, UINT16_MAX);
  }
  return info;
}

SwitchInfo switch_info(const fabric::Node& node) {
  SwitchInfo info = node.info;
  info.ports_changed = node.ports_changed ? 1 : 0;
  return info;
}

SmpData linear_block(const fabric::Subnet& subnet, const fabric::Node& node, uint32_t block) {
  SmpData exits;
  for (uint32_t i = 0; i < exits.size(); ++i) {
    exits[i] = subnet.exit(node, Lid(block * exits.size() + i));
  }
  return exits;
}

PKeyBlock pkey_block(const fabric::Port& port) {
  PKeyBlock block;
  std::copy(port.pkeys.begin(), port.pkeys.end(), block.begin());
  return block;
}

SmInfo manager_info(const fabric::Subnet& subnet) {
  return {.guid = subnet[subnet.manager.load()].guid,
          .activity = subnet.manager_activity.load(),
          .state = SmInfo::kMaster};
}

}  // namespace verbatim::subnet
