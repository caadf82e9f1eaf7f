#include "link/wire/responder.h"

#include "nic/requester.h"
#include "nic/responder.h"

namespace verbatim::link::wire {
namespace {

using fabric::WireCounter;
using nic::Verdict;

/// So that one long Read keeps nobody from other work.
constexpr uint32_t kResponsesPerTurn = 1024;

/// One packet's work, in the terms of the NIC's responder.
struct Job {
  const Packet& packet;
  const nic::Path& path;
  /// The payload, or the place for the answer.
  nic::Piece data;
  nic::Fragment fragment;
  Psn psn;
  uint32_t psns;
  uint32_t& ticket;
  /// Null unless the packet may claim a receive.
  Interception* interception = nullptr;
};

bool is_refusal(Verdict verdict) {
  return verdict == Verdict::kAccessDenied || verdict == Verdict::kInvalidRequest;
}

/// A UC QP survives a wrong key, so a stranger could try them all, and each look takes memory.
bool has_unused_key(nic::Nic& nic, const Packet& packet) {
  const bool invalidates = packet.opcode == Opcode::kSendWithInvalidate;
  const RKey key = invalidates ? RKey{packet.immediate} : packet.rkey;
  return (invalidates || packet.length != 0) && !nic.memory.is_in_use(nic.keys.context_of(key));
}

[[gnu::flatten, gnu::noinline]] nic::Response carry_out(nic::Pipeline& pipeline,
                                                        const nic::QpView& qp, const Job& job) {
  const Packet& packet = job.packet;
  nic::WorkRequest request{.opcode = packet.opcode,
                           .flags = packet.solicited ? uint8_t{IBV_SEND_SOLICITED} : uint8_t{0},
                           .slot = static_cast<uint16_t>(packet.psn),
                           .length = static_cast<uint32_t>(job.data.length),
                           .immediate = packet.immediate,
                           .rkey = packet.rkey,
                           .remote = packet.address,
                           .operand = packet.operand,
                           .swap = packet.swap,
                           .target = packet.srq,
                           .qkey = packet.qkey};
  if (packet.opcode == Opcode::kFlush) request.operand = packet.length;
  const nic::QpContext& own = qp.context;
  const nic::QpContext sender{.number = own.transport == Transport::kUd ? packet.source : own.peer,
                              .transport = packet.transport,
                              .host = own.host,
                              .qkey = packet.qkey};
  const uint32_t depth = pipeline.pass.depth();
  pipeline.notes = {};
  const bool faulted = job.interception != nullptr && takes_receive(packet) &&
                       pipeline.nic.memory.faults.extent.load(std::memory_order_relaxed) != 0;
  if (UNLIKELY(faulted) && !intercept(pipeline, own, *job.interception)) return Verdict::kSilent;
  const nic::Response response = nic::respond(pipeline, qp,
                                              {request,
                                               {&job.data, 1},
                                               sender,
                                               job.path,
                                               {own.host, own.path.lid, UINT32_MAX},
                                               job.psn,
                                               job.psns,
                                               job.ticket,
                                               nullptr,
                                               &job.fragment});
  pipeline.pass.release_to(depth);
  if (response.verdict == Verdict::kNotReady) {
    count(pipeline.nic, own.host, WireCounter::kNoReceive);
  } else if (response.verdict == Verdict::kSilent
                 ? !pipeline.notes.sabotage
                 : is_refusal(response.verdict) && !is_reliable(own.transport)) {
    count(pipeline.nic, own.host, WireCounter::kMisaddressed);
  }
  return response;
}

nic::Piece payload_of(const Arrival& packet) {
  return nic::Piece::of(packet.payload.data(), packet.payload.size());
}

RemoteAddress operator+(RemoteAddress address, uint64_t bytes) {
  return RemoteAddress{raw(address) + bytes};
}

}  // namespace

bool take_datagram(nic::Pipeline& pipeline, const nic::QpView& qp, const Arrival& packet) {
  const nic::Path path{.global = true, .wire = true, .header = *packet.route};
  uint32_t no_ticket = 0;
  Interception interception;
  const Job job{packet, path, payload_of(packet), {}, packet.psn, 1, no_ticket, &interception};
  return carry_out(pipeline, qp, job).verdict != Verdict::kBusy;
}

bool Responder::take(const Arrival& packet) {
  if (!is_reliable(qp_.context.transport)) return take_unreliable(packet);
  const int32_t distance = packet.psn - expected();
  if (distance < 0) {
    take_repeat(packet);
  } else if (!catch_up()) {
    state_.owes_nak = true;
    count(WireCounter::kBusy);
  } else if (distance > 0) {
    count(WireCounter::kOutOfSequence);
    if (!state_.nak_sent) send_nak(expected(), {Syndrome::kNak, Syndrome::kSequence});
  } else if (!follows(packet)) {
    // A real sender learns of its mistake, and a forger cannot stop the QP.
    count(WireCounter::kMalformed);
    refuse(packet.psn, Verdict::kInvalidRequest);
  } else {
    const nic::Response outcome = take_next(packet);
    if (outcome.verdict == Verdict::kBusy) return false;
    if (outcome.verdict != Verdict::kDone) refuse(packet.psn, outcome);
  }
  return true;
}

/// A gap ends the message. Its receive is kept for the next.
bool Responder::take_unreliable(const Arrival& packet) {
  Verdict verdict = Verdict::kSilent;
  const bool in_order = packet.first || packet.psn == expected();
  if (packet.first) state_.bytes_so_far = 0;
  if (has_unused_key(pipeline_.nic, packet)) {
    count(WireCounter::kMisaddressed);
  } else if (in_order && follows(packet)) {
    verdict = place(packet).verdict;
  } else {
    count(in_order && packet.first ? WireCounter::kMalformed : WireCounter::kOutOfSequence);
  }
  if (verdict == Verdict::kBusy) return false;
  if (verdict != Verdict::kDone) state_.bytes_so_far = 0;
  state_.interception.stage = nic::InjectionStage::kUndecided;
  return true;
}

/// Whether its opcode and length are right, at this point in a message.
bool Responder::follows(const Arrival& packet) const {
  const uint64_t size = packet.payload.size();
  const uint64_t total = state_.bytes_so_far + size;
  if (packet.first != (state_.bytes_so_far == 0)) return false;
  if (packet.opcode == Opcode::kAtomicWrite) return size == sizeof(uint64_t);
  if (is_in(packet.opcode, kAnswered)) return packet.length <= limits::kMessageBytes;
  const bool sends = is_in(packet.opcode, kSends);
  if (!packet.first && (size == 0 || sends != is_in(state_.begun.opcode, kSends))) return false;
  if (packet.last ? size > mtu() : size != mtu()) return false;
  if (sends) return total <= limits::kMessageBytes;
  const uint32_t length = packet.first ? packet.length : state_.begun.length;
  return length <= limits::kMessageBytes && (packet.last ? total == length : total < length);
}

uint32_t Responder::psns_of(const Packet& packet) const {
  return packet.opcode == Opcode::kRead ? nic::packets_of(qp_.context, packet) : 1;
}

nic::Response Responder::take_next(const Arrival& packet) {
  const bool answered = is_in(packet.opcode, kAnswered);
  if (packet.last && is_in(packet.opcode, kConsumesReceive)) {
    state_.acknowledging.store(true, std::memory_order_release);
  }
  // Its response already counts it.
  state_.messages += packet.last ? 1 : 0;
  const nic::Response outcome = answered ? answer_once(packet) : place(packet);
  if (outcome.verdict != Verdict::kDone) {
    state_.messages -= packet.last ? 1 : 0;
    return outcome;
  }
  state_.nak_sent = false;
  state_.atomic_ticket = 0;
  state_.interception.stage = nic::InjectionStage::kUndecided;
  owes_ack_ = !answered && (owes_ack_ || packet.wants_ack || packet.last);
  if (answered) catch_up();
  return outcome;
}

nic::Response Responder::place(const Arrival& packet) {
  const Packet& headers = packet;
  if (packet.first) state_.begun = headers;
  const uint32_t before = state_.bytes_so_far;
  const uint32_t through = before + packet.payload.size();
  Packet request = headers;
  request.srq = state_.begun.srq;
  request.rkey = state_.begun.rkey;
  request.address = state_.begun.address + before;
  const nic::Fragment fragment{
      .before = before,
      .after = is_in(packet.opcode, kWrites) ? state_.begun.length - through : 0,
      .last = packet.last,
      .held = &state_.receive};
  const nic::Response outcome =
      carry_out(pipeline_, qp_,
                {request, qp_.context.path, payload_of(packet), fragment, packet.psn, 1,
                 state_.atomic_ticket, &state_.interception});
  if (outcome.verdict == Verdict::kDone) state_.bytes_so_far = packet.last ? 0 : through;
  return outcome;
}

/// Executes a request that has a response of its own, and remembers it.
nic::Response Responder::answer_once(const Arrival& packet) {
  const Packet& headers = packet;
  ResponderState::Answered answered{headers, 0};
  nic::Response outcome = Verdict::kDone;
  if (packet.opcode == Opcode::kRead) {
    state_.unanswered = headers;
    state_.repeating = false;
    outcome = answer_read(psns_of(packet));
    if (outcome.verdict != Verdict::kDone) state_.unanswered.reset();
  } else {
    if (packet.opcode == Opcode::kAtomicWrite) {
      std::memcpy(&answered.request.operand, packet.payload.data(), sizeof(uint64_t));
    }
    const uint32_t bytes = is_in(packet.opcode, kAtomics) ? sizeof(uint64_t) : 0;
    outcome = carry_out(pipeline_, qp_,
                        {answered.request,
                         qp_.context.path,
                         nic::Piece::of(&answered.original, bytes),
                         {},
                         packet.psn,
                         1,
                         state_.atomic_ticket});
    if (outcome.verdict == Verdict::kDone) send_answer(answered);
  }
  if (outcome.verdict == Verdict::kDone) {
    state_.answered[state_.answered_count++ % state_.answered.size()] = answered;
  }
  return outcome;
}

void Responder::send_answer(const ResponderState::Answered& answered) {
  const bool atomic = is_in(answered.request.opcode, kAtomics);
  Packet packet =
      response(atomic ? Packet::kAtomicResponse : Packet::kReadResponse, answered.request.psn);
  packet.operand = answered.original;
  outbox_.add(qp_.context.path.header, packet);
}

/// Sends the next response of the unanswered Read. A new Read's first takes all its PSNs.
nic::Response Responder::answer_read(uint32_t psns) {
  Packet& read = *state_.unanswered;
  const uint32_t bytes = std::min(read.length, mtu());
  Packet packet = response(Packet::kReadResponse, read.psn);
  packet.first = read.first;
  packet.last = bytes == read.length;
  const nic::Fragment fragment{.after = read.length - bytes, .repeated = state_.repeating};
  nic::Response outcome = Verdict::kDone;
  const auto fill = [&](const nic::Piece& payload) {
    outcome = carry_out(
        pipeline_, qp_,
        {read, qp_.context.path, payload, fragment, expected(), psns, state_.atomic_ticket});
    return outcome.verdict == Verdict::kDone;
  };
  if (!outbox_.add(qp_.context.path.header, packet, bytes, fill)) return outcome;
  read.first = false;
  read.psn = read.psn + 1;
  read.address = read.address + bytes;
  read.length -= bytes;
  if (packet.last) state_.unanswered.reset();
  return outcome;
}

bool Responder::catch_up() {
  for (uint32_t turn = 0; state_.unanswered; ++turn) {
    const nic::Response outcome = turn < kResponsesPerTurn ? answer_read(0) : Verdict::kBusy;
    if (outcome.verdict == Verdict::kBusy) {
      state_.behind = true;
      pipeline_.nic.watch(qp_);
      return false;
    }
    if (outcome.verdict == Verdict::kDone) continue;
    if (!state_.repeating) refuse(state_.unanswered->psn, outcome);
    state_.unanswered.reset();
  }
  state_.behind.store(false, std::memory_order_relaxed);
  if (std::exchange(state_.owes_nak, false)) {
    send_nak(expected(), {Syndrome::kNak, Syndrome::kSequence});
  }
  return true;
}

/// Nothing is executed twice but a Read, and that only within the bytes that it asked for before.
void Responder::take_repeat(const Packet& packet) {
  count(WireCounter::kDuplicateRequests);
  if (!is_in(packet.opcode, kAnswered)) {
    owes_ack_ = true;
    return;
  }
  const auto repeats = [&](const ResponderState::Answered& old) {
    const int32_t index = packet.psn - old.request.psn;
    const uint64_t offset = static_cast<uint64_t>(index) * mtu();
    return packet.opcode == old.request.opcode && packet.rkey == old.request.rkey && index >= 0 &&
           static_cast<uint32_t>(index) < psns_of(old.request) &&
           packet.address == old.request.address + offset && packet.srq == old.request.srq &&
           offset + packet.length <= old.request.length;
  };
  // The newest counts, since PSNs come round again.
  const ResponderState::Answered* old = nullptr;
  for (uint32_t age = 1; age <= state_.answered.size() && old == nullptr; ++age) {
    const auto& one = state_.answered[(state_.answered_count - age) % state_.answered.size()];
    if (repeats(one)) old = &one;
  }
  if (old == nullptr) {
    count(WireCounter::kStale);
  } else if (packet.opcode != Opcode::kRead) {
    send_answer(*old);
  } else {
    state_.unanswered = packet;
    state_.repeating = true;
    catch_up();
  }
}

void Responder::refuse(Psn psn, nic::Response response) {
  if (const std::optional<Syndrome> nak = nak_of(response)) send_nak(psn, *nak);
}

/// It acknowledges all before it.
void Responder::send_nak(Psn psn, Syndrome syndrome) {
  Packet nak = response(Packet::kAcknowledgement, psn);
  nak.syndrome = syndrome;
  outbox_.add(qp_.context.path.header, nak);
  state_.nak_sent = true;
  owes_ack_ = false;
}

Packet Responder::response(Packet::Kind kind, Psn psn) const {
  Packet packet = packet_from(pipeline_.nic.memory, qp_.context);
  packet.kind = kind;
  packet.psn = psn;
  packet.messages = state_.messages;
  return packet;
}

void Responder::finish(os::Time now) {
  const bool expects_reply = state_.acknowledging.load(std::memory_order_relaxed);
  if (owes_ack_) acknowledge(expects_reply, now);
  if (!expects_reply) return;
  outbox_.flush();
  state_.acknowledging.store(false, std::memory_order_release);
}

/// A system call costs more than all else in a small message's way, so the ACK for a message that
/// the program may answer waits to share one with that answer.
void Responder::acknowledge(bool expects_reply, os::Time now) {
  const fabric::HeldAck::Letter ack{qp_.context.path.header,
                                    response(Packet::kAcknowledgement, expected() + kLow24Bits)};
  fabric::Station& station = pipeline_.nic.memory.processes[qp_.context.owner].station;
  if (!expects_reply || !station.broker_stands_by() || !station.held_ack.put(ack, now)) {
    outbox_.add(ack.route, ack.packet);
  } else if (!station.broker_stands_by()) {
    // It has just stopped, and may have looked too soon.
    outbox_.add_held(station);
  }
}

}  // namespace verbatim::link::wire
