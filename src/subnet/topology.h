#pragma once

#include <string_view>
#include <vector>

#include "fabric/nodes.h"

namespace verbatim::subnet {

/// A subnet's nodes and cables, as a file describes them. It is whole and fits in a Subnet.
struct Topology {
  struct Port {
    Guid guid;
    Lid lid;  ///< Zero if it has none yet.
    uint8_t lmc;
    uint8_t peer_port;  ///< Zero if it has no cable.
    uint32_t peer_node;
    LinkRate rate;

    bool operator==(const Port&) const = default;
  };
  struct Node {
    fabric::NodeIdentity identity;
    std::vector<Port> ports;  ///< By number, from 0.
  };

  std::vector<Node> nodes;
};

inline constexpr size_t kMaxTopologyBytes = size_t{256} << 20;

inline constexpr int kBrokenTopology = EBADMSG;

/// Reads what ibnetdiscover prints, in any of its forms, or the shorter one that ibsim takes.
/// Throws kBrokenTopology, whose text is a line number, a colon and the cause.
Topology parse_topology(std::string_view text);

}  // namespace verbatim::subnet
