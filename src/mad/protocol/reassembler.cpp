#include "mad/protocol/reassembler.h"

#include <span>

namespace verbatim::mad {

Reassembler::Key Reassembler::key_of(const MadPacket& packet) {
  const MadHeader& header = packet.mad.header;
  return {{header.transaction, header.mad_class, header.is_response(),
           TransferKey::far_end(packet.peer)},
          packet.peer.qp,
          header.class_version,
          header.method};
}

std::optional<Message> Reassembler::take(const MadPacket& segment, os::Time now) {
  const uint32_t number = rmpp_header(segment.mad).segment;
  std::optional<Place> place = transfers_.find(key_of(segment));
  if (!place && number == 1) place = start(segment, now);
  if (!place) return std::nullopt;
  Transfer& transfer = (*place)->second;
  if (number > transfer.window) return std::nullopt;
  if (number <= transfer.acknowledged || transfer.finished) {
    acknowledge(transfer, segment);
  } else if (number == transfer.received + 1) {
    return advance(*place, segment, now);
  } else if (number > transfer.received) {
    transfer.early.emplace(number, segment.mad);
  }
  return std::nullopt;
}

std::optional<Reassembler::Place> Reassembler::start(const MadPacket& first, os::Time now) {
  const size_t offset = rmpp_data_offset(first.mad.header.mad_class);
  const RmppHeader header = rmpp_header(first.mad);
  const size_t least_bytes = header.length_or_window / kRmppPayloadBytes * (Mad::kBytes - offset);
  if (!header.has(RmppHeader::kLast) &&
      (unfinished_ >= kMaxUnfinished || least_bytes > Message::kMaxBytes)) {
    transmit_(rmpp_reply(first, rmpp_ending(RmppStatus::kResourcesExhausted)));
    return std::nullopt;
  }
  Transfer transfer{Message::of(first)};
  transfer.message.bytes.resize(offset);
  const auto place = transfers_.add(key_of(first), std::move(transfer), now + kTimeAllowed);
  ++unfinished_;
  return place;
}

RmppStatus Reassembler::append(Transfer& transfer, const Mad& segment) {
  const RmppHeader header = rmpp_header(segment);
  const size_t offset = rmpp_data_offset(segment.header.mad_class);
  const bool last = header.has(RmppHeader::kLast);
  size_t end = Mad::kBytes;
  if (last) end = std::min(end, kRmppHeadersBytes + header.length_or_window);
  if (end < offset) return RmppStatus::kBadLength;
  const auto data = std::as_bytes(std::span(&segment, 1)).subspan(offset, end - offset);
  std::vector<std::byte>& bytes = transfer.message.bytes;
  if (bytes.size() + data.size() > Message::kMaxBytes) return RmppStatus::kResourcesExhausted;
  bytes.insert(bytes.end(), data.begin(), data.end());
  ++transfer.received;
  transfer.finished = last;
  return RmppStatus::kNormal;
}

std::optional<Message> Reassembler::advance(Place place, const MadPacket& segment, os::Time now) {
  Transfer& transfer = place->second;
  RmppStatus status = append(transfer, segment.mad);
  while (status == RmppStatus::kNormal && !transfer.finished) {
    const auto next = transfer.early.extract(transfer.received + 1);
    if (!next) break;
    status = append(transfer, next.mapped());
  }
  if (status != RmppStatus::kNormal) {
    end(place, status);
  } else if (transfer.finished) {
    --unfinished_;
    transfer.early.clear();
    transfers_.reschedule(place, now + kLinger);
    acknowledge(transfer, segment);
    return std::move(transfer.message);
  } else if (transfer.received == transfer.window) {
    transfer.window += kWindow;
    acknowledge(transfer, segment);
  }
  return std::nullopt;
}

void Reassembler::acknowledge(Transfer& transfer, const MadPacket& segment) {
  transfer.acknowledged = transfer.received;
  transmit_(rmpp_reply(segment, rmpp_ack(transfer.received, transfer.window)));
}

void Reassembler::end(Place place, RmppStatus status) {
  const Transfer transfer = transfers_.take(place);
  if (transfer.finished) return;
  --unfinished_;
  transmit_(rmpp_reply({transfer.message.head(), transfer.message.peer}, rmpp_ending(status)));
}

bool Reassembler::abandon(const MadPacket& packet) {
  const std::optional<Place> place = transfers_.find(key_of(packet));
  if (!place || (*place)->second.finished) return false;
  transfers_.take(*place);
  --unfinished_;
  return true;
}

void Reassembler::abort_all() {
  while (const auto place = transfers_.next_due(os::kNever)) end(*place, RmppStatus::kUnspecified);
}

void Reassembler::expire(os::Time now) {
  while (const auto place = transfers_.next_due(now)) end(*place, RmppStatus::kTotalTimeTooLong);
}

void Reassembler::note_response_window(const MadPacket& ack) {
  if (const std::optional<Place> place = transfers_.find(key_of(ack))) {
    (*place)->second.response_window = std::max<uint32_t>(rmpp_header(ack.mad).length_or_window, 1);
  }
}

uint32_t Reassembler::response_window(const MadPacket& response) {
  // A response's method does not give its request's, so the rest of the key is left open.
  Key request{key_of(response).transfer};
  request.transfer.response = false;
  const std::optional<Place> place = transfers_.from(request);
  if (!place || (*place)->first.transfer != request.transfer) return 1;
  return (*place)->second.response_window;
}

}  // namespace verbatim::mad
