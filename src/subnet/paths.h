#pragma once

#include "fabric/subnet.h"
#include "ib/sa_records.h"

namespace verbatim::subnet {

/// One of an end port's LIDs.
struct PathEnd {
  fabric::PortId port;
  Lid lid;
};

/// What the tables make of the way between two ports, if there is one in both directions. With no
/// partition given, it is the first that both are in.
std::optional<PathRecord> path_between(const fabric::Subnet& subnet, PathEnd from, PathEnd to,
                                       std::optional<PKey> partition);

}  // namespace verbatim::subnet
