#pragma once

#include "nic/dma.h"
#include "nic/nic.h"

namespace verbatim::nic {

/// A whole request as it arrives, by whatever link.
struct Message {
  const WorkRequest& request;
  /// The payload, or for a Read or an atomic the place for the answer.
  std::span<const Piece> data;
  const QpContext& sender;
  const Path& path;
  Psn psn;
  uint32_t packets;
  /// Kept by the requester from one attempt to the next.
  uint32_t& ticket;
};

/// The responder: checks a message against a QP's state and keys, places it, consumes a receive
/// and completes that. Unless it answers kDone or an error, it has changed nothing.
Response respond(Pipeline& pipeline, const QpView& qp, const Message& message);

}  // namespace verbatim::nic
