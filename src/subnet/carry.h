#pragma once

#include <optional>

#include "fabric/subnet.h"
#include "ib/mad.h"

namespace verbatim::subnet {

/// A MAD that has reached a host, for software there to take.
struct Arrival {
  fabric::HostId host;
  MadPacket packet;
};

/// Takes a MAD through the subnet, in the sender's own process. Gives nothing if it is lost.
std::optional<Arrival> carry(fabric::Subnet& subnet, fabric::HostId from, const MadPacket& packet);

}  // namespace verbatim::subnet
