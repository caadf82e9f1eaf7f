#pragma once

#include <infiniband/verbs.h>

#include "ib/gid.h"

/// What a port says about itself that depends on its link layer, alike through verbs and sysfs.
namespace verbatim::fabric {

constexpr uint32_t port_capabilities(LinkLayer link) {
  return IBV_PORT_CM_SUP |
         (link == LinkLayer::kRoce ? IBV_PORT_IP_BASED_GIDS
                                   : IBV_PORT_SYS_IMAGE_GUID_SUP | IBV_PORT_EXTENDED_SPEEDS_SUP);
}

/// The subnet manager's address. RoCE has no manager.
constexpr Lid manager_lid(LinkLayer link) { return link == LinkLayer::kRoce ? Lid{0} : Lid{1}; }

/// A RoCE table has free places after its GIDs, as real ones do, which programs must pass over.
constexpr uint32_t gid_table_length(LinkLayer link) { return link == LinkLayer::kRoce ? 8 : 1; }

}  // namespace verbatim::fabric
