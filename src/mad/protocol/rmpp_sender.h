#pragma once

#include "mad/protocol/message.h"
#include "mad/protocol/rmpp.h"

namespace verbatim::mad {

/// The sending half of one RMPP transfer: segments and the window. Its owner keeps the time.
class RmppSender {
 public:
  enum class Ack : uint8_t { kStale, kWidens, kAdvances, kImpossible };

  RmppSender(std::vector<std::byte> message, MadClass mad_class, uint32_t window);

  /// Sends whatever the window newly allows, with the headers and address of `model`.
  void send(const MadPacket& model, const Transmit& transmit);
  /// Makes send() start again after the last acknowledged segment.
  void rewind() { sent_ = acknowledged_; }
  Ack take(const RmppHeader& ack);

  bool finished() const { return acknowledged_ == segments_; }

 private:
  size_t room() const { return Mad::kBytes - data_offset_; }
  void fill(Mad& mad, uint32_t segment) const;

  std::vector<std::byte> message_;
  size_t data_offset_;
  uint32_t segments_;
  uint32_t window_;
  uint32_t sent_ = 0;
  uint32_t acknowledged_ = 0;
};

}  // namespace verbatim::mad
