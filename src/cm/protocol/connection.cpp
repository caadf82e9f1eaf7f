#include "cm/protocol/connection.h"

#include "cm/protocol/connection_table.h"
#include "fabric/identity.h"
#include "ib/timers.h"

namespace verbatim::cm {
namespace {

/// Linux's choices. Times are exponents, as for an ACK timeout: 20 is 4.3 s, and 24 is 69 s.
constexpr uint8_t kResponseTimeout = 20;
constexpr uint8_t kServiceTimeout = 24;
constexpr uint8_t kCmRetries = 15;
constexpr uint8_t kLongestTimeWait = 21;
constexpr uint8_t kMostRetries = 7;

/// A peer does not get to keep us waiting for hours.
os::Duration wait_of(uint8_t exponent) { return ack_timeout(std::min(exponent, kServiceTimeout)); }

template <size_t kSize>
Octets<kSize> fit(std::span<const uint8_t> data) {
  require(data.size() <= kSize, "the private data is longer than the message has room for");
  Octets<kSize> padded{};
  std::copy(data.begin(), data.end(), padded.begin());
  return padded;
}

std::vector<uint8_t> copy_of(std::span<const uint8_t> data) { return {data.begin(), data.end()}; }

QpNumber low_24_bits(QpNumber qp) { return QpNumber{raw(qp) & kLow24Bits}; }

}  // namespace

template <class Message>
void Connection::send(const Message& message, uint32_t modifier) {
  last_ = to_mad(message, transaction_);
  last_.header.modifier = modifier;
  repeat();
}

void Connection::repeat() const { table_.outside_.send({last_, peer_}); }

void Connection::connect(const PathRecord& path, ServiceId service, ibv_qp_type type,
                         const Offer& offer) {
  require(state_ == State::kIdle && type_ == ibv_qp_type{}, "the connection has been used");
  require(
      type == IBV_QPT_RC || type == IBV_QPT_UC || type == IBV_QPT_UD || type == IBV_QPT_XRC_SEND,
      "a QP of this type cannot connect");
  peer_ = table_.adapter_.peer_at(path);
  path_ = path;
  service_ = service;
  type_ = type;
  transaction_ = TransactionId{raw(id_)};
  patience_ = wait_of(kResponseTimeout);
  cm_retries_ = kCmRetries;
  ack_timeout_ = ack_timeout_for(path.lifetime.value(), 0);
  if (type != IBV_QPT_UD) return send_req(offer);
  send(SidrReq{id_, path.pkey, {}, service, fit<sizeof SidrReq::private_data>(offer.private_data)});
  await_answer(State::kSidrReqSent);
}

void Connection::send_req(const Offer& offer) {
  const bool xrc = type_ == IBV_QPT_XRC_SEND;
  qp_ = low_24_bits(offer.qp);
  receive_psn_ = table_.random_psn();
  responder_resources_ = offer.responder_resources;
  retries_ = std::min(offer.retries, kMostRetries);
  Req req{.id = id_,
          .vendor = offer.vendor.vendor,
          .service = service_,
          .guid = table_.adapter_.guid,
          .qp = qp_,
          .initiator_depth = offer.initiator_depth,
          .flow_control = offer.flow_control,
          .service_type = type_ == IBV_QPT_UC ? kUnreliable : kReliable,
          .remote_response_timeout = kResponseTimeout,
          .psn = receive_psn_,
          .local_response_timeout = kResponseTimeout,
          .pkey = path_.pkey,
          .mtu = path_.mtu.value(),
          .cm_retries = kCmRetries,
          .path = table_.adapter_.to_request(path_),
          .private_data = fit<sizeof req.private_data>(offer.private_data)};
  if (xrc) {
    req.service_type = kExtended;
    req.extended_type = kExtendedXrc;
  } else {
    req.responder_resources = offer.responder_resources;
    req.retries = retries_;
    req.rnr_retries = std::min(offer.rnr_retries, kMostRetries);
    req.srq = offer.srq;
  }
  send(req, offer.vendor.options);
  await_answer(State::kReqSent);
}

Event Connection::take_req(const MadPacket& packet, ibv_qp_type type) {
  const auto req = packet.mad.read<Req>();
  type_ = type;
  path_ = table_.adapter_.reverse_path(req, packet.peer);
  peer_ = packet.peer;
  peer_.header.traffic_class = path_.traffic_class;
  peer_id_ = req.id;
  peer_guid_ = req.guid;
  transaction_ = packet.mad.header.transaction;
  patience_ = wait_of(req.local_response_timeout);
  cm_retries_ = req.cm_retries;
  peer_qp_ = req.qp;
  receive_psn_ = table_.random_psn();
  send_psn_ = req.psn;
  responder_resources_ = req.initiator_depth;
  initiator_depth_ = req.responder_resources;
  retries_ = req.retries;
  rnr_retries_ = req.rnr_retries;
  ack_timeout_ = path_.lifetime.value() + 1;
  enter(State::kReqReceived);
  return {.type = EventType::kConnectRequest,
          .offer = {.qp = peer_qp_,
                    .responder_resources = responder_resources_,
                    .initiator_depth = initiator_depth_,
                    .retries = retries_,
                    .rnr_retries = rnr_retries_,
                    .srq = req.srq != 0,
                    .flow_control = req.flow_control != 0,
                    .vendor = {req.vendor, packet.mad.header.modifier},
                    .private_data = copy_of(req.private_data)}};
}

Event Connection::take_sidr_req(const MadPacket& packet) {
  const auto req = packet.mad.read<SidrReq>();
  type_ = IBV_QPT_UD;
  service_ = req.service;
  path_ = table_.adapter_.reverse_path(req, packet.peer);
  peer_ = packet.peer;
  peer_id_ = req.id;
  transaction_ = packet.mad.header.transaction;
  ack_timeout_ = kLongestTimeWait;
  enter(State::kSidrReqReceived);
  return {.type = EventType::kConnectRequest, .offer = {.private_data = copy_of(req.private_data)}};
}

void Connection::accept(const Offer& offer) {
  if (state_ == State::kSidrReqReceived) return send_sidr_rep(SidrStatus::kSuccess, offer);
  require(state_ == State::kReqReceived, "the id has no request to accept");
  send_rep(offer);
}

void Connection::send_rep(const Offer& offer) {
  const uint32_t vendor = offer.vendor.vendor;
  Rep rep{.ids = ids(),
          .vendor_high = static_cast<uint8_t>(vendor >> 16),
          .vendor_middle = static_cast<uint8_t>(vendor >> 8),
          .psn = receive_psn_,
          .vendor_low = static_cast<uint8_t>(vendor),
          .responder_resources = offer.responder_resources,
          .ack_delay = fabric::kAckDelay,
          .rnr_retries = std::min(offer.rnr_retries, kMostRetries),
          .guid = table_.adapter_.guid,
          .private_data = fit<sizeof rep.private_data>(offer.private_data)};
  qp_ = low_24_bits(offer.qp);
  if (type_ == IBV_QPT_XRC_RECV) {
    rep.xrc_qp = qp_;
    rep.srq = 1;
  } else {
    rep.qp = qp_;
    rep.initiator_depth = offer.initiator_depth;
    rep.flow_control = offer.flow_control;
    rep.srq = offer.srq;
  }
  responder_resources_ = offer.responder_resources;
  initiator_depth_ = offer.initiator_depth;
  send(rep, offer.vendor.options);
  await_answer(State::kRepSent);
}

void Connection::send_sidr_rep(SidrStatus status, const Offer& offer) {
  send(SidrRep{.request = peer_id_,
               .status = status,
               .vendor_high = static_cast<uint16_t>(offer.vendor.vendor >> 8),
               .qp = offer.qp,
               .vendor_low = static_cast<uint8_t>(offer.vendor.vendor),
               .service = service_,
               .qkey = offer.qkey,
               .private_data = fit<sizeof SidrRep::private_data>(offer.private_data)},
       offer.vendor.options);
  enter_time_wait();
}

void Connection::confirm() {
  require(state_ == State::kRepReceived, "the id has no reply to confirm");
  send(Rtu{ids()});
  enter(State::kEstablished);
}

void Connection::reject(RejectReason reason, std::span<const uint8_t> private_data) {
  if (state_ == State::kSidrReqReceived) {
    return send_sidr_rep(SidrStatus::kRejected, {.private_data = copy_of(private_data)});
  }
  require(state_ >= State::kReqSent && state_ <= State::kRepReceived,
          "the id has nothing to reject");
  Rej rej{.ids = ids(),
          .subject = kAboutNeither,
          .reason = reason,
          .private_data = fit<sizeof rej.private_data>(private_data)};
  if (state_ == State::kReqReceived) rej.subject = kAboutReq;
  if (state_ == State::kRepReceived) rej.subject = kAboutRep;
  if (reason == RejectReason::kTimeout) {
    // The peer's id may not be known yet, so the peer finds the connection by this.
    const Big<Guid> guid = table_.adapter_.guid;
    rej.information_bytes = sizeof guid;
    std::memcpy(rej.information.data(), &guid, sizeof guid);
  }
  send(rej);
  enter_time_wait();
}

void Connection::establish() {
  require(state_ != State::kEstablished, "the id is connected already", EISCONN);
  require(state_ == State::kRepSent, "the id is not waiting for an RTU");
  enter(State::kEstablished);
  report({EventType::kEstablished});
}

void Connection::disconnect() {
  if (state_ == State::kEstablished) {
    transaction_ = TransactionId{raw(id_)};
    send(Dreq{ids(), peer_qp_});
    await_answer(State::kDreqSent);
  } else if (state_ == State::kDreqReceived) {
    send(Drep{ids()});
    enter_time_wait();
  }
}

void Connection::close() {
  observer_ = nullptr;
  switch (state_) {
    case State::kReqSent: return reject(RejectReason::kTimeout, {});
    case State::kReqReceived:
    case State::kRepSent:
    case State::kRepReceived:
    case State::kSidrReqReceived: return reject(RejectReason::kConsumer, {});
    case State::kSidrReqSent: return enter(State::kIdle);
    default: return disconnect();
  }
}

void Connection::receive(const MadPacket& packet) {
  const Mad& mad = packet.mad;
  switch (attribute_of(mad)) {
    case Attribute::kReq:
    case Attribute::kSidrReq: return on_repeated_request(packet);
    case Attribute::kRep: return on_rep(packet);
    case Attribute::kMra: return on_mra(mad.read<Mra>());
    case Attribute::kRej: return on_rej(mad.read<Rej>());
    case Attribute::kDreq: return on_dreq(packet);
    case Attribute::kSidrRep: return on_sidr_rep(mad.read<SidrRep>());
    case Attribute::kRtu:
      if (state_ == State::kRepSent) establish();
      return;
    case Attribute::kDrep:
      if (state_ != State::kDreqSent) return;
      enter_time_wait();
      return report({EventType::kDisconnected});
  }
}

void Connection::on_repeated_request(const MadPacket& packet) {
  if (state_ == State::kReqReceived) return ask_for_time(kAboutReq);
  if (state_ != State::kTimeWait) return;
  const Attribute said = attribute_of(last_);
  if (said == Attribute::kRej || said == Attribute::kSidrRep) return repeat();
  table_.outside_.send(refusal_of(packet, RejectReason::kStaleConnection));
}

void Connection::on_rep(const MadPacket& packet) {
  if (state_ == State::kRepReceived) return ask_for_time(kAboutRep);
  if (state_ != State::kReqSent) {
    const bool repeatable =
        attribute_of(last_) == Attribute::kRej || attribute_of(last_) == Attribute::kRtu;
    if (repeatable) repeat();
    return;
  }
  const auto rep = packet.mad.read<Rep>();
  peer_id_ = rep.ids.local;
  peer_guid_ = rep.guid;
  peer_qp_ = type_ == IBV_QPT_XRC_SEND ? rep.xrc_qp : rep.qp;
  send_psn_ = rep.psn;
  responder_resources_ = rep.initiator_depth;
  initiator_depth_ = rep.responder_resources;
  rnr_retries_ = rep.rnr_retries;
  ack_timeout_ = ack_timeout_for(path_.lifetime.value(), rep.ack_delay);
  enter(State::kRepReceived);
  const uint32_t vendor = rep.vendor_high << 16 | rep.vendor_middle << 8 | rep.vendor_low;
  report({.type = EventType::kConnectResponse,
          .offer = {.qp = peer_qp_,
                    .responder_resources = responder_resources_,
                    .initiator_depth = initiator_depth_,
                    .rnr_retries = rnr_retries_,
                    .srq = rep.srq != 0,
                    .flow_control = rep.flow_control != 0,
                    .vendor = {vendor, packet.mad.header.modifier},
                    .private_data = copy_of(rep.private_data)}});
}

/// The program is slow to answer. Like Linux, we say so only once the peer has had to ask again.
void Connection::ask_for_time(Subject subject) const {
  const Mra mra{.ids = ids(), .subject = subject, .service_timeout = kServiceTimeout};
  table_.outside_.send({to_mad(mra, transaction_), peer_});
}

void Connection::on_mra(const Mra& mra) {
  if ((state_ == State::kReqSent && mra.subject == kAboutReq) ||
      (state_ == State::kRepSent && mra.subject == kAboutRep)) {
    enter(state_, table_.outside_.now() + wait_of(mra.service_timeout) + wait_of(ack_timeout_));
  }
}

void Connection::on_rej(const Rej& rej) {
  if (state_ < State::kReqSent || state_ > State::kDreqSent) return;
  const bool disconnecting = state_ == State::kDreqSent;
  Event event{.type = EventType::kRejected,
              .status = raw(rej.reason.get()),
              .offer = {.private_data = copy_of(rej.private_data)}};
  if (state_ == State::kReqSent && rej.reason == RejectReason::kPortRedirect) {
    std::memcpy(&event.redirect.emplace(), rej.information.data(), sizeof(Gid));
  }
  enter_time_wait();
  // A program that has asked to disconnect waits for that event alone.
  report(disconnecting ? Event{EventType::kDisconnected} : std::move(event));
}

void Connection::on_dreq(const MadPacket& packet) {
  if (packet.mad.read<Dreq>().remote_qp != qp_) return;
  if (state_ == State::kTimeWait) return table_.answer_stray(packet);
  if (state_ != State::kRepSent && state_ != State::kEstablished && state_ != State::kDreqSent) {
    return;
  }
  // When both ends ask at once, neither program has anything left to do.
  const bool agreed = state_ == State::kDreqSent;
  transaction_ = packet.mad.header.transaction;
  enter(State::kDreqReceived);
  if (agreed) disconnect();
  report({EventType::kDisconnected});
}

void Connection::on_sidr_rep(const SidrRep& rep) {
  if (state_ != State::kSidrReqSent) return;
  Event event{.type = EventType::kUnreachable,
              .status = raw(rep.status),
              .offer = {.private_data = copy_of(rep.private_data)}};
  if (rep.status == SidrStatus::kSuccess) {
    event.type = EventType::kEstablished;
    event.offer.qp = rep.qp;
    event.offer.qkey = rep.qkey;
    event.address = table_.adapter_.address_vector(path_);
  } else if (rep.status == SidrStatus::kRedirect) {
    event.redirect = rep.redirect_gid;
  }
  enter_time_wait();
  report(std::move(event));
}

void Connection::expire() {
  if (state_ == State::kTimeWait) {
    enter(State::kIdle);
    report({EventType::kTimeWaitExit});
  } else if (retries_left_ > 0) {
    --retries_left_;
    repeat();
    enter(state_, table_.outside_.now() + patience_);
  } else {
    give_up();
  }
}

void Connection::give_up() {
  const State was = state_;
  if (was == State::kReqSent || was == State::kRepSent) {
    reject(RejectReason::kTimeout, {});
  } else {
    enter_time_wait();
  }
  report(
      {was == State::kDreqSent ? EventType::kDisconnected : EventType::kUnreachable, -ETIMEDOUT});
}

void Connection::enter(State state, os::Time deadline) {
  state_ = state;
  table_.reschedule(*this, deadline);
}

void Connection::await_answer(State state) {
  retries_left_ = cm_retries_;
  enter(state, table_.outside_.now() + patience_);
}

/// For as long as a packet of the connection may still be under way.
void Connection::enter_time_wait() {
  enter(State::kTimeWait,
        table_.outside_.now() + wait_of(std::min(ack_timeout_, kLongestTimeWait)));
}

void Connection::report(Event event) const {
  if (observer_ != nullptr) observer_->notify(std::move(event));
}

}  // namespace verbatim::cm
