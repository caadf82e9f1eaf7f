#pragma once

#include "fabric/subnet.h"
#include "ib/cm_messages.h"
#include "ib/sa_records.h"

namespace verbatim::cm {

/// The local port, and what a path from it comes to.
struct Adapter {
  const fabric::Host& host;
  LinkLayer link;
  Guid guid;  ///< The node's, which need not be its port's.

  bool is_roce() const { return link == LinkLayer::kRoce; }
  /// The place of a partition in the port's table. Full membership is preferred.
  std::optional<uint16_t> index_of(PKey partition) const;

  ibv_ah_attr address_vector(const PathRecord& path) const;
  /// Where the CM at the far end of a path is. Throws if the path does not start at this port.
  MadAddress peer_at(const PathRecord& path) const;

  ReqPath to_request(const PathRecord& path) const;
  /// The way back along the path in a REQ.
  PathRecord reverse_path(const Req& req, const MadAddress& sender) const;
  /// The way back to the sender of a SIDR_REQ, which names no path.
  PathRecord reverse_path(const SidrReq& req, const MadAddress& sender) const;
};

/// An ACK timeout that covers a round trip and the responder's delay. All three are exponents.
uint8_t ack_timeout_for(uint8_t packet_lifetime, uint8_t ack_delay);

}  // namespace verbatim::cm
