#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "ib/mad.h"

namespace verbatim::mad {

/// A whole MAD. One that RMPP carries has its headers once, and then all its data.
struct Message {
  static constexpr size_t kMaxBytes = size_t{1} << 30;

  std::vector<std::byte> bytes;
  MadAddress peer;

  static Message of(const MadPacket& packet) {
    const auto* start = reinterpret_cast<const std::byte*>(&packet.mad);
    return {{start, start + Mad::kBytes}, packet.peer};
  }

  /// As much as fits in one packet, padded with zeros.
  Mad head() const {
    Mad mad{};
    std::copy_n(bytes.begin(), std::min(bytes.size(), Mad::kBytes),
                reinterpret_cast<std::byte*>(&mad));
    return mad;
  }
};

/// Puts a packet on its way. It must not call back into the protocol that sends.
using Transmit = std::function<void(const MadPacket&)>;

}  // namespace verbatim::mad
