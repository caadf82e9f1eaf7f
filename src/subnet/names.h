#pragma once

#include <string_view>

#include "fabric/subnet.h"

/// How people name nodes: by GUID, by description, or by a description's first word, which is the
/// host name on most clusters. Both throw unless exactly one node fits.
namespace verbatim::subnet {

/// An adapter's first cabled port, unless the name is another's GUID.
fabric::HostId host_named(const fabric::Subnet& subnet, std::string_view name);

/// A port that has a cable. Its number may be left out as 0 where there is only one.
fabric::PortId cabled_port(const fabric::Subnet& subnet, std::string_view name, uint32_t number);

}  // namespace verbatim::subnet
