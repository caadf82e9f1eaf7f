#include "mad/protocol/transactions.h"

#include "os/error.h"

namespace verbatim::mad {
namespace {

/// Anyone may answer a request, if they answer to the address that it came from. Only its
/// destination has a say about a response.
TransferKey send_key(const MadHeader& header, bool response, const MadAddress& peer) {
  TransferKey key{header.transaction, header.mad_class, response};
  if (response) {
    key.end = TransferKey::far_end(peer);
  } else if (header.mad_class != MadClass::kDirectedSubnet) {
    key.end = TransferKey::near_end(peer);
  }
  return key;
}

bool only_senders_raise(RmppStatus status) {
  return status == RmppStatus::kWindowTooSmall || status == RmppStatus::kSegmentTooBig ||
         status == RmppStatus::kTooManyRetries;
}

}  // namespace

os::Duration Transactions::Send::wait() const {
  if (!awaits_ack()) return patience.timeout;
  const bool usable = patience.timeout > os::Duration{} && patience.timeout < kLongestAckWait;
  return usable ? patience.timeout : kLongestAckWait;
}

Transactions::Transactions(ClientNumber number, Rmpp rmpp, Transmit transmit, Listener& listener)
    : number_(number), rmpp_(rmpp), transmit_(std::move(transmit)), listener_(listener) {}

bool Transactions::is_duplicate(Mad mad, const MadAddress& peer) {
  MadHeader& header = mad.header;
  if (!header.is_response()) header.transaction = with_client(header.transaction, number_);
  return !is_clients_own_rmpp(mad) && collides(header, peer);
}

bool Transactions::collides(const MadHeader& header, const MadAddress& peer) {
  if (header.is_response()) return sends_.find(send_key(header, true, peer)).has_value();
  const std::optional<Place> place = sends_.from({header.transaction, header.mad_class, false});
  if (!place) return false;
  const TransferKey& key = (*place)->first;
  return key.transaction == header.transaction && key.mad_class == header.mad_class &&
         !key.response;
}

void Transactions::send(Message message, Patience patience, os::Time now) {
  Send send{{message.head(), message.peer}, patience, patience.retries};
  Mad& mad = send.packet.mad;
  const bool response = mad.header.is_response();
  const bool segmented = rmpp_ == Rmpp::kAutomatic && is_rmpp(mad);
  require(message.bytes.size() >= kRmppHeadersBytes, "the MAD is shorter than its headers");
  require(message.bytes.size() <= (segmented ? Message::kMaxBytes : Mad::kBytes),
          "the MAD is too long");
  require(!is_duplicate(mad, message.peer), "a transaction with this TID and class is outstanding");
  if (!response) mad.header.transaction = with_client(mad.header.transaction, number_);

  if (segmented) {
    send.segments.emplace(std::move(message.bytes), mad.header.mad_class,
                          response ? reassembler_.response_window(send.packet) : 1);
  }
  const os::Duration wait = send.wait();
  if (wait == os::Duration{}) return transmit(send);
  const TransferKey key = send_key(mad.header, response, message.peer);
  transmit(sends_.add(key, std::move(send), now + wait)->second);
}

void Transactions::transmit(Send& send) {
  if (send.segments) {
    send.segments->send(send.packet, transmit_);
  } else {
    transmit_(send.packet);
  }
}

void Transactions::fail(Place place, Failure::Cause cause) {
  const Send send = sends_.take(place);
  listener_.failed({cause, send.packet.mad.header, send.packet.peer, send.patience});
}

std::optional<Transactions::Place> Transactions::send_answered_by(const MadPacket& packet) {
  const MadHeader& header = packet.mad.header;
  return sends_.find(send_key(header, !header.is_response(), packet.peer));
}

void Transactions::receive(const MadPacket& packet, os::Time now) {
  if (packet.mad.header.base_version != kMadBaseVersion) return;
  if (rmpp_ == Rmpp::kAutomatic && is_rmpp(packet.mad)) {
    receive_rmpp(packet, now);
  } else {
    deliver(packet, Message::of(packet));
  }
}

void Transactions::deliver(const MadPacket& packet, std::optional<Message> whole) {
  if (!whole) return;
  if (packet.mad.header.is_response()) {
    if (const std::optional<Place> request = send_answered_by(packet)) {
      sends_.take(*request);
    } else if (!is_clients_own_rmpp(packet.mad)) {
      return;
    }
  }
  listener_.received(std::move(*whole));
}

void Transactions::receive_rmpp(const MadPacket& packet, os::Time now) {
  const RmppHeader header = rmpp_header(packet.mad);
  if (const RmppStatus fault = rmpp_fault(header); fault != RmppStatus::kNormal) {
    transmit_(rmpp_reply(packet, rmpp_ending(fault)));
    if (header.type == RmppType::kData) {
      reassembler_.abandon(packet);
    } else {
      abort_send(packet);
    }
  } else if (header.type == RmppType::kData) {
    deliver(packet, reassembler_.take(packet, now));
  } else if (header.type == RmppType::kAck) {
    take_ack(packet, now);
  } else {
    take_ending(packet);
  }
}

void Transactions::take_ack(const MadPacket& ack, os::Time now) {
  const RmppHeader header = rmpp_header(ack.mad);
  const std::optional<Place> place = send_answered_by(ack);
  if (!place) {
    if (header.segment == 0) reassembler_.note_response_window(ack);
    return;
  }
  Send& send = (*place)->second;
  if (!send.segments) return;
  if (send.awaits_ack()) {
    const RmppSender::Ack effect = send.segments->take(header);
    if (effect == RmppSender::Ack::kStale) return;
    if (effect == RmppSender::Ack::kImpossible) {
      transmit_(rmpp_reply(ack, rmpp_ending(RmppStatus::kSegmentTooBig)));
      return fail(*place, Failure::Cause::kAbort);
    }
    if (effect == RmppSender::Ack::kAdvances) send.retries_left = send.patience.retries;
    if (send.wait() == os::Duration{}) {
      sends_.take(*place);
      return;
    }
    sends_.reschedule(*place, now + send.wait());
    transmit(send);
  }
  // The transfer turns round. Answering such an ACK with another could go on for ever.
  if (!send.awaits_ack() && ack.mad.header.is_response() && header.segment != 0) {
    transmit_(rmpp_reply(ack, rmpp_ack(0, 1)));
  }
}

/// The response bit says whether the requester or the responder sent it, and so which transaction
/// it ends. Only if both halves of that one are in flight does the status have to choose.
void Transactions::take_ending(const MadPacket& ending) {
  const RmppHeader header = rmpp_header(ending.mad);
  if (only_senders_raise(header.status) && reassembler_.abandon(ending)) return;
  if (!abort_send(ending) && header.type == RmppType::kAbort) reassembler_.abandon(ending);
}

bool Transactions::abort_send(const MadPacket& packet) {
  const std::optional<Place> place = send_answered_by(packet);
  if (!place || !(*place)->second.awaits_ack()) return false;
  fail(*place, Failure::Cause::kAbort);
  return true;
}

void Transactions::expire(os::Time now) {
  reassembler_.expire(now);
  while (const std::optional<Place> place = sends_.next_due(now)) {
    Send& send = (*place)->second;
    const bool acknowledged = send.segments && send.segments->finished();
    if (send.retries_left == 0 || acknowledged) {
      if (send.awaits_ack()) {
        transmit_(rmpp_control(send.packet, rmpp_ending(RmppStatus::kTooManyRetries)));
      }
      fail(*place, Failure::Cause::kTimeout);
    } else {
      --send.retries_left;
      sends_.reschedule(*place, now + send.wait());
      if (send.segments) send.segments->rewind();
      transmit(send);
    }
  }
}

void Transactions::abort_all() {
  reassembler_.abort_all();
  while (const std::optional<Place> place = sends_.next_due(os::kNever)) {
    const Send send = sends_.take(*place);
    if (send.awaits_ack()) {
      transmit_(rmpp_control(send.packet, rmpp_ending(RmppStatus::kUnspecified)));
    }
  }
}

}  // namespace verbatim::mad
