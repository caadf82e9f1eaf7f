#pragma once

#include <span>
#include <vector>

#include "ib/cm_messages.h"

namespace verbatim::cm {

/// librdmacm's rdma_cm_event_type.
enum class EventType : uint32_t {
  kAddressResolved = 0,
  kAddressError = 1,
  kRouteResolved = 2,
  kRouteError = 3,
  kConnectRequest = 4,
  kConnectResponse = 5,
  kUnreachable = 7,
  kRejected = 8,
  kEstablished = 9,
  kDisconnected = 10,
  kMulticastJoin = 12,
  kMulticastError = 13,
  kTimeWaitExit = 15,
};

/// Enhanced connection establishment: a vendor's options, which we only pass on.
struct VendorOptions {
  uint32_t vendor;
  uint32_t options;
};

/// What one end says about itself when it connects or accepts. In an event the two depths have
/// changed places, so that they are what the receiver needs in order to match.
struct Offer {
  QpNumber qp;
  QKey qkey;
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t retries;
  uint8_t rnr_retries;
  bool srq;
  bool flow_control;
  VendorOptions vendor;
  std::vector<uint8_t> private_data;
};

struct Event {
  EventType type;
  /// The peer's reason, or minus an errno value.
  int status;
  Offer offer;
  /// The way to a datagram service or a multicast group.
  ibv_ah_attr address;
  /// The port that a refusal says to ask instead.
  std::optional<Gid> redirect;
};

}  // namespace verbatim::cm
