#include "link/wire/requester.h"

#include "ib/timers.h"
#include "link/wire/connection.h"
#include "link/wire/outbox.h"
#include "nic/requester.h"

namespace verbatim::link::wire {
namespace {

using fabric::WireCounter;
using nic::Verdict;
using nic::WorkRequest;

/// About 67 ms. A peer that is software can be off its core for longer than hardware would wait.
constexpr uint8_t kLeastAckTimeout = 14;
constexpr uint32_t kMaxWindowBytes = 1U << 20;
constexpr uint32_t kPacketsPerAck = 16;
constexpr uint32_t kPacketsPerTurn = 512;

/// A long Read goes as several, so that the window can hold back its responses too. A repeat must
/// stay within the request that it repeats, so their size is fixed.
uint32_t packets_per_read(const nic::QpContext& qp) {
  constexpr uint32_t kBytes = 128U << 10;
  return std::min(kBytes >> qp.mtu_shift, 64U);
}

/// The bytes of a message that its packets from `index` up to `end` carry.
uint32_t bytes_in(const nic::QpContext& qp, const WorkRequest& request, uint64_t index,
                  uint64_t end) {
  return std::min<uint64_t>(end << qp.mtu_shift, request.length) - (index << qp.mtu_shift);
}

Psn psn_of(const nic::QpView& qp, uint64_t packet) {
  return qp.block->send.psn.load(std::memory_order_relaxed) +
         static_cast<uint32_t>(packet - Connection::of(qp).requester.oldest);
}

/// One request, with its scatter list translated.
class Message {
 public:
  Message(nic::Pipeline& pipeline, const nic::QpView& qp, const WorkRequest& request)
      : pipeline_(pipeline), qp_(qp.context), request_(request), depth_(pipeline.pass.depth()) {}
  Message(const Message&) = delete;
  ~Message() { pipeline_.pass.release_to(depth_); }

  Verdict gather(nic::SgeList sges) { return nic::gather(pipeline_, qp_, request_, sges, data_); }

  /// One packet of a Send or a Write.
  Verdict send(Outbox& outbox, uint32_t index, Psn psn, bool wants_ack) const {
    Packet packet = describe(psn);
    packet.first = index == 0;
    packet.last = index + 1 == nic::packets_of(qp_, request_);
    packet.solicited &= packet.last;
    packet.wants_ack &= wants_ack || packet.last;
    const auto fill = [&](const nic::Piece& payload) {
      return nic::copy_part(pipeline_.nic, {&payload, 1}, 0, data_.pieces(),
                            uint64_t{index} << qp_.mtu_shift, payload.length) == nic::Fault::kNone;
    };
    return outbox.add(route(), packet, bytes_in(qp_, request_, index, index + 1), fill)
               ? Verdict::kDone
               : Verdict::kLocalProtection;
  }

  /// The packet that asks for responses `index` up to `end`.
  void ask(Outbox& outbox, uint32_t index, uint32_t end, Psn psn) const {
    Packet packet = describe(psn);
    packet.address = RemoteAddress{raw(request_.remote) + (uint64_t{index} << qp_.mtu_shift)};
    if (request_.opcode == Opcode::kRead) packet.length = bytes_in(qp_, request_, index, end);
    if (request_.opcode != Opcode::kAtomicWrite) return outbox.add(route(), packet);
    outbox.add(route(), packet, packet.length, [&](const nic::Piece& payload) {
      std::memcpy(payload.mapped, &request_.operand, payload.length);
      return true;
    });
  }

  Verdict place(uint32_t index, const nic::Piece& bytes) const {
    const nic::Fault fault =
        nic::copy_part(pipeline_.nic, data_.pieces(), uint64_t{index} << qp_.mtu_shift, {&bytes, 1},
                       0, bytes.length);
    return nic::verdict_of_answer(fault);
  }

 private:
  bool is_datagram() const { return qp_.transport == Transport::kUd; }
  const GlobalHeader& route() const { return (is_datagram() ? request_.path : qp_.path).header; }

  Packet describe(Psn psn) const { return packet_for(pipeline_.nic.memory, qp_, request_, psn); }

  nic::Pipeline& pipeline_;
  const nic::QpContext& qp_;
  const WorkRequest& request_;
  uint32_t depth_;
  nic::Pipeline::Buffer data_;
};

/// Sends what a reliable QP's window allows.
class Sender {
 public:
  Sender(nic::Pipeline& pipeline, const nic::QpView& qp)
      : pipeline_(pipeline),
        qp_(qp),
        context_(qp.context),
        state_(Connection::of(qp).requester),
        window_(state_.window),
        outbox_(pipeline.nic, context_.host) {}

  /// Gives the oldest request's error, if it has one, and otherwise kBusy.
  Verdict run() {
    if (has_given_up()) return Verdict::kNeverAnswered;
    if (window_.acked() == window_.fresh()) let_ack_go_first();
    const Verdict verdict = send_all();
    if (!outbox_.empty()) outbox_.add_held(pipeline_.nic.memory.processes[context_.owner].station);
    return verdict;
  }

 private:
  bool has_given_up() {
    const bool forever = context_.ack_timeout == kNoAckTimeout;
    const os::Duration timeout = ack_timeout(std::max(context_.ack_timeout, kLeastAckTimeout));
    const SendWindow::Alarm alarm = window_.check(
        timeout, forever ? std::nullopt : std::optional((1 + context_.retries) * timeout), now_);
    if (alarm != SendWindow::Alarm::kNone) {
      count(pipeline_.nic, context_.host, WireCounter::kTimeouts);
    }
    return alarm == SendWindow::Alarm::kGaveUp;
  }

  /// This may be a reply. On hardware it could not overtake the ACK for the message that it
  /// answers, and programs with one CQ count on that.
  void let_ack_go_first() const {
    constexpr std::chrono::milliseconds kPatience{10};
    const ResponderState& responder = Connection::of(qp_).responder;
    os::wait_until(now_ + kPatience, [&] { return !responder.acknowledging; });
  }

  Verdict send_all() {
    const uint64_t head = qp_.block->send.head.load(std::memory_order_relaxed);
    RequesterState::Place& cursor = state_.cursor;
    if (cursor.position < head || cursor.first > window_.next()) cursor = {head, state_.oldest};
    while (cursor.position < qp_.block->send.tail && window_.has_room(1, now_)) {
      nic::StoredRequest& stored = qp_.sends.at(cursor.position);
      if (cursor.first == window_.fresh() && !may_begin(stored.request, cursor.position == head)) {
        break;
      }
      const uint64_t end = cursor.first + nic::packets_of(context_, stored.request);
      // A later request's error waits until it is the oldest.
      const Verdict verdict = window_.next() < end ? send(stored, end) : Verdict::kDone;
      if (verdict != Verdict::kDone) return cursor.position == head ? verdict : Verdict::kBusy;
      cursor = {cursor.position + 1, end};
    }
    return Verdict::kBusy;
  }

  /// Window operations and fault rules act on the oldest request.
  bool may_begin(const WorkRequest& request, bool oldest) const {
    return qp_.state() == IBV_QPS_RTS && !is_in(request.opcode, kLocalOnly) &&
           (oldest || !qp_.faulted) && (!request.has(IBV_SEND_FENCE) || window_.fetches() == 0);
  }

  /// Gives kBusy if the window closes first.
  Verdict send(nic::StoredRequest& stored, uint64_t end) {
    Message message(pipeline_, qp_, stored.request);
    ibv_sge scratch;
    Verdict verdict = message.gather(stored.sges(scratch));
    while (verdict == Verdict::kDone && window_.next() < end) {
      verdict = is_in(stored.request.opcode, kAnswered) ? ask(message, end) : send_packet(message);
    }
    return verdict;
  }

  Verdict send_packet(const Message& message) {
    if (!window_.has_room(1, now_)) return Verdict::kBusy;
    const uint64_t packet = window_.next();
    const bool fills_window = packet == window_.acked() || !window_.has_room(2, now_);
    const Verdict verdict = message.send(outbox_, packet - state_.cursor.first, psn_of(qp_, packet),
                                         fills_window || (packet + 1) % kPacketsPerAck == 0);
    if (verdict == Verdict::kDone) note_sent(1);
    return verdict;
  }

  Verdict ask(const Message& message, uint64_t request_end) {
    const auto [position, first] = state_.cursor;
    const uint64_t begin = window_.next();
    const uint32_t stride = packets_per_read(context_);
    const uint64_t end = std::min(request_end, first + ((begin - first) / stride + 1) * stride);
    if (!window_.has_room(end - begin, now_)) return Verdict::kBusy;
    if (begin == window_.fresh()) {
      if (window_.fetches() >= std::max<uint32_t>(context_.reads_issued, 1)) return Verdict::kBusy;
      window_.add_fetch({begin, end, position, first});
    }
    message.ask(outbox_, begin - first, end - first, psn_of(qp_, begin));
    note_sent(end - begin);
    return Verdict::kDone;
  }

  /// The peer's socket is taken to be like ours. The kernel charges about double for a packet.
  void note_sent(uint32_t packets) {
    constexpr uint32_t kChargePerPacket = 1024;
    const uint32_t mtu = 1U << context_.mtu_shift;
    const uint32_t buffer = pipeline_.nic.memory.subnet[context_.host].wire.buffer_bytes;
    if (window_.next() < window_.fresh()) {
      count(pipeline_.nic, context_.host, WireCounter::kRetransmitted);
    }
    window_.note_sent(packets,
                      std::min(buffer / (2 * mtu + kChargePerPacket), kMaxWindowBytes / mtu), now_);
  }

  nic::Pipeline& pipeline_;
  const nic::QpView& qp_;
  const nic::QpContext& context_;
  RequesterState& state_;
  SendWindow& window_;
  Outbox outbox_;
  const os::Time now_ = os::Clock::now();
};

Verdict send_unreliably(nic::Pipeline& pipeline, const nic::QpView& qp, const WorkRequest& request,
                        nic::SgeList sges) {
  if (qp.context.transport == Transport::kUd) {
    const uint32_t mtu = pipeline.nic.memory.subnet.port_of(qp.context.host).mtu_bytes();
    if (request.length > mtu) {
      pipeline.notes.cause = nic::cause::TooLong{mtu};
      return Verdict::kLocalLength;
    }
  }
  // Nothing sends these again, so they wait for a slow link. A caller in a hurry comes back
  // instead.
  const bool may_wait = !pipeline.notes.hurried;
  Outbox outbox(pipeline.nic, qp.context.host,
                may_wait ? std::chrono::seconds(1) : Outbox::kUsualPatience);
  Message message(pipeline, qp, request);
  Verdict verdict = message.gather(sges);
  const uint32_t packets = nic::packets_of(qp.context, request);
  uint32_t& progress = qp.block->send.progress;
  for (uint32_t index = progress; index < packets && verdict == Verdict::kDone; ++index) {
    if (!may_wait && index % Outbox::kPacketsThatFit == 0 &&
        (index >= progress + kPacketsPerTurn || !outbox.has_room())) {
      progress = index;
      return Verdict::kBusy;
    }
    verdict = message.send(outbox, index, qp.block->send.psn.load() + index, false);
  }
  return verdict;
}

Verdict send_reliably(nic::Pipeline& pipeline, const nic::QpView& qp, const WorkRequest& request) {
  RequesterState& state = Connection::of(qp).requester;
  const uint64_t end = state.oldest + nic::packets_of(qp.context, request);
  if (state.window.acked() < end) {
    return state.failure != Verdict::kDone ? state.failure : Sender(pipeline, qp).run();
  }
  state.oldest = end;
  return Verdict::kDone;
}

void take_acknowledgement(nic::Nic& nic, const nic::QpView& qp, Syndrome syndrome, uint64_t packet,
                          os::Time now) {
  RequesterState& state = Connection::of(qp).requester;
  const bool refused = syndrome.kind != Syndrome::kAck;
  if (!state.window.acknowledge(refused ? packet : packet + 1, now) || !refused) return;
  if (syndrome.kind == Syndrome::kNotReady) {
    const uint32_t pauses = state.window.pause(rnr_delay(syndrome.value), now);
    const uint8_t retries = qp.context.rnr_retries;
    if (retries != kRetryForever && pauses > retries) state.failure = Verdict::kNeverReady;
    return;
  }
  switch (syndrome.value) {
    case Syndrome::kSequence:
      count(nic, qp.context.host, WireCounter::kSequenceNaks);
      state.window.go_back(now);
      break;
    case Syndrome::kInvalidRequest: state.failure = Verdict::kInvalidRequest; break;
    case Syndrome::kAccess: state.failure = Verdict::kAccessDenied; break;
    default: state.failure = Verdict::kRemoteFailure;
  }
}

/// Gives kInvalidRequest if it does not suit the request that it claims to answer.
Verdict take_answer(nic::Pipeline& pipeline, const nic::QpView& qp, const Arrival& response,
                    uint64_t packet, os::Time now) {
  RequesterState& state = Connection::of(qp).requester;
  const SendWindow::Fetch* fetch = state.window.fetch_with(packet);
  if (fetch == nullptr || response.syndrome.kind != Syndrome::kAck) return Verdict::kInvalidRequest;
  nic::StoredRequest& stored = qp.sends.at(fetch->position);
  const uint32_t index = packet - fetch->first;
  const bool atomic = response.kind == Packet::kAtomicResponse;
  const nic::Piece bytes = atomic
                               ? nic::Piece::of(&response.operand, sizeof response.operand)
                               : nic::Piece::of(response.payload.data(), response.payload.size());
  if (atomic != is_in(stored.request.opcode, kAtomics) ||
      bytes.length != bytes_in(qp.context, stored.request, index, index + 1)) {
    return Verdict::kInvalidRequest;
  }
  if (!state.window.acknowledge(packet, now)) return Verdict::kDone;

  Message message(pipeline, qp, stored.request);
  ibv_sge scratch;
  Verdict verdict = message.gather(stored.sges(scratch));
  if (verdict == Verdict::kDone) verdict = message.place(index, bytes);
  if (verdict == Verdict::kDone) state.window.take_response(now);
  if (is_local_error(verdict)) state.failure = verdict;
  return verdict;
}

}  // namespace

[[gnu::noinline, gnu::flatten]] nic::Response transmit(nic::Pipeline& pipeline,
                                                       const nic::QpView& qp,
                                                       const WorkRequest& request,
                                                       nic::SgeList sges) {
  if (const auto& sabotage = pipeline.notes.sabotage) {
    pipeline.notes.cause = nic::cause::Injected{sabotage->rule};
    return sabotage->verdict;
  }
  const nic::QpContext& context = qp.context;
  const Verdict verdict = is_reliable(context.transport)
                              ? send_reliably(pipeline, qp, request)
                              : send_unreliably(pipeline, qp, request, sges);
  if (verdict == Verdict::kDone) {
    std::atomic<Psn>& psn = qp.block->send.psn;
    psn.store(psn.load() + nic::packets_of(context, request), std::memory_order_release);
    fabric::UsageCounters& usage = pipeline.nic.usage_of(context);
    ++usage.messages;
    usage.bytes += request.length;
    if (qp.wire != nullptr) {
      ++Connection::of(qp).requester.messages;
      Connection::of(qp).requester.bytes += request.length;
    }
  } else if (verdict == Verdict::kNeverAnswered &&
             pipeline.nic.memory.subnet.port_of(context.host).state != PortState::kActive) {
    pipeline.notes.cause = nic::cause::OwnPortDown{};
  } else if (!calls_for_retry(verdict) && !is_local_error(verdict)) {
    pipeline.notes.cause = nic::cause::OtherMachine{context.path.header.destination,
                                                    verdict != Verdict::kNeverAnswered};
  }
  return verdict;
}

bool has_begun(const nic::QpView& qp) {
  const RequesterState& state = Connection::of(qp).requester;
  return state.window.fresh() > state.oldest;
}

bool take_response(nic::Pipeline& pipeline, const nic::QpView& qp, const Arrival& response,
                   os::Time now) {
  RequesterState& state = Connection::of(qp).requester;
  const uint64_t acked = state.window.acked();
  const int32_t distance = response.psn - psn_of(qp, acked);
  // In any other state the ring is being flushed, and its buffers are the program's again.
  const bool sending = qp.state() == IBV_QPS_RTS || qp.state() == IBV_QPS_SQD;
  if (!sending || state.failure != Verdict::kDone || distance < 0 ||
      acked + distance >= state.window.fresh()) {
    count(pipeline.nic, qp.context.host, WireCounter::kStale);
    return true;
  }
  if (response.kind == Packet::kAcknowledgement && response.syndrome.kind == Syndrome::kReserved) {
    count(pipeline.nic, qp.context.host, WireCounter::kMalformed);
    return true;
  }
  if (response.kind == Packet::kAcknowledgement) {
    take_acknowledgement(pipeline.nic, qp, response.syndrome, acked + distance, now);
    return true;
  }
  const Verdict verdict = take_answer(pipeline, qp, response, acked + distance, now);
  if (verdict == Verdict::kInvalidRequest) {
    count(pipeline.nic, qp.context.host, WireCounter::kMalformed);
  }
  return verdict != Verdict::kBusy;
}

}  // namespace verbatim::link::wire
