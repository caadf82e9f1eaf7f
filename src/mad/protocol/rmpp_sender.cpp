#include "mad/protocol/rmpp_sender.h"

#include <utility>

namespace verbatim::mad {

RmppSender::RmppSender(std::vector<std::byte> message, MadClass mad_class, uint32_t window)
    : message_(std::move(message)), data_offset_(rmpp_data_offset(mad_class)), window_(window) {
  message_.resize(std::max(message_.size(), data_offset_));
  segments_ = std::max<size_t>(1, (message_.size() - data_offset_ + room() - 1) / room());
}

void RmppSender::fill(Mad& mad, uint32_t segment) const {
  const size_t padding = data_offset_ + segments_ * room() - message_.size();
  RmppHeader header{.segment = segment};
  if (segment == 1) {
    header.time_and_flags |= RmppHeader::kFirst;
    header.length_or_window = segments_ * kRmppPayloadBytes - padding;
  }
  size_t size = room();
  if (segment == segments_) {
    header.time_and_flags |= RmppHeader::kLast;
    header.length_or_window = kRmppPayloadBytes - padding;
    size -= padding;
  }
  mad.write(header);
  const std::byte* data = message_.data() + data_offset_ + (segment - 1) * room();
  std::fill(std::copy_n(data, size, mad.data.end() - room()), mad.data.end(), std::byte{});
}

void RmppSender::send(const MadPacket& model, const Transmit& transmit) {
  MadPacket packet = model;
  while (sent_ < std::min(window_, segments_)) {
    fill(packet.mad, ++sent_);
    transmit(packet);
  }
}

RmppSender::Ack RmppSender::take(const RmppHeader& ack) {
  const uint32_t segment = ack.segment;
  const uint32_t window = ack.length_or_window;
  if (segment > std::min(window_, segments_)) return Ack::kImpossible;
  if (segment < acknowledged_ || window < window_) return Ack::kStale;
  const bool widens = std::exchange(window_, window) < std::min(window, segments_);
  if (segment == acknowledged_) return widens ? Ack::kWidens : Ack::kStale;
  acknowledged_ = segment;
  if (finished()) message_ = std::vector<std::byte>();
  return Ack::kAdvances;
}

}  // namespace verbatim::mad
