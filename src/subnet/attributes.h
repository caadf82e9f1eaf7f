#pragma once

#include "fabric/subnet.h"

/// What a node says of itself, alike through its SMA and through the SA.
namespace verbatim::subnet {

/// Both describe the node as seen through `entry`.
NodeInfo node_info(const fabric::Subnet& subnet, fabric::PortId entry);
PortInfo port_info(const fabric::Subnet& subnet, fabric::PortId id, fabric::PortId entry);
SwitchInfo switch_info(const fabric::Node& node);
SmpData linear_block(const fabric::Subnet& subnet, const fabric::Node& node, uint32_t block);

using PKeyBlock = std::array<Big<PKey>, fabric::kPKeysPerPort>;
PKeyBlock pkey_block(const fabric::Port& port);

/// Of the built-in manager.
SmInfo manager_info(const fabric::Subnet& subnet);

}  // namespace verbatim::subnet
