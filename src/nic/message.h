#pragma once

#include "nic/dma.h"

namespace verbatim::nic {

/// A whole request as it arrives, by whatever link.
struct Message {
  const WorkRequest& request;
  /// The payload, or for a Read or an atomic the place for the answer.
  std::span<const Piece> data;
  const QpContext& sender;
  const Path& path;
  fabric::Reach reach;
  Psn psn;
  uint32_t packets;
  /// Kept by the requester from one attempt to the next.
  uint32_t& ticket;
  /// The sender, if it wants complete_ahead() just before the receive completes.
  const QpView* completes_ahead;
};

}  // namespace verbatim::nic
