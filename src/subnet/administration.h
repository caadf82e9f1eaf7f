#pragma once

#include "subnet/memberships.h"

namespace verbatim::subnet {

/// The built-in SA's answer to one request: its headers once, and then all its records. A table
/// still needs its RMPP header. The request's address says who asks.
std::vector<std::byte> administer(const fabric::Subnet& subnet, Memberships& memberships,
                                  const MadPacket& request);

}  // namespace verbatim::subnet
