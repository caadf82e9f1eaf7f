#pragma once

#include "fabric/subnet.h"

/// What a host's port says about itself, alike through verbs and sysfs.
namespace verbatim::fabric {

/// A RoCE table has free places after its GIDs, as real ones do, which programs must pass over.
constexpr uint32_t gid_table_length(LinkLayer link) { return link == LinkLayer::kRoce ? 8 : 1; }

ibv_port_attr port_attributes(const Subnet& subnet, HostId id);

}  // namespace verbatim::fabric
