#include "model/nic/pipeline.h"

namespace verbatim::model {
namespace {

using Kind = Event::Kind;
using enum ContextType;

constexpr uint32_t kDoorbellBytes = 8;
/// What a WQE has in front of its inline data.
constexpr uint32_t kWqeHeaderBytes = 36;
constexpr uint32_t kReceiveWqeBytes = 16;
constexpr uint32_t kCqeBytes = 64;
constexpr uint32_t kAtomicBytes = 8;
/// An adapter's scheduler pauses with this many in flight, which bounds the model's memory.
constexpr uint32_t kMaxPackets = 4096;

uint32_t wqe_bytes(const Packet& packet) {
  if (!packet.is_inline()) return kWqeBlockBytes;
  const uint32_t data = std::min(packet.request().bytes, kMaxInlineBytes);
  return Pieces(kWqeBlockBytes).of(kWqeHeaderBytes + data) * kWqeBlockBytes;
}

}  // namespace

Pipeline::Pipeline(const NicSpec& nic, Observer* observer) : nic_(nic), observer_(observer) {
  const Pieces steps(nic.pcie.max_payload);
  const Pcie pcie(nic.pcie);
  const Wire link(nic.link.gbps);
  for (uint32_t bytes = 0; bytes < costs_.size(); ++bytes) {
    costs_[bytes] = {steps.of(bytes), link.time_for(bytes + nic.link.header_bytes),
                     pcie.read_of(bytes), pcie.write_of(bytes)};
  }
}

[[gnu::flatten]] Event& Pipeline::run() {
  for (;;) {
    Event& event = calendar_.advance();
    switch (event.kind) {
      case Kind::kDoorbell: hear_doorbell(static_cast<Message&>(event)); break;
      case Kind::kTurn: take_turn(static_cast<Adapter&>(event), false); break;
      case Kind::kRequest: begin_serving(static_cast<Packet&>(event)); break;
      case Kind::kResponse: begin_responding(static_cast<Packet&>(event)); break;
      case Kind::kQpcToIssue: answer_for_qpc<Stage::kIssue>(static_cast<Packet&>(event)); break;
      case Kind::kQpcToServe: answer_for_qpc<Stage::kServe>(static_cast<Packet&>(event)); break;
      case Kind::kQpcToRespond: answer_for_qpc<Stage::kRespond>(static_cast<Packet&>(event)); break;
      case Kind::kCqcAnswer: answer<kCqc>(static_cast<Packet&>(event)); break;
      case Kind::kMptAnswer: answer<kMpt>(static_cast<Packet&>(event)); break;
      case Kind::kMttAnswer: answer<kMtt>(static_cast<Packet&>(event)); break;
      case Kind::kCompletion:
      case Kind::kWake: return event;
      default: __builtin_unreachable();
    }
  }
}

// A lone request's WQE is written along with its doorbell. An idle scheduler uses that copy.
void Pipeline::ring(Message& first, Picoseconds at) {
  const uint32_t bytes = first.chained == nullptr ? wqe_bytes(first) : kDoorbellBytes;
  ++first.requester->counts.doorbells;
  calendar_.schedule(first, Kind::kDoorbell,
                     at + first.requester->pcie.ring(now(), costs_[bytes].write));
}

void Pipeline::hear_doorbell(Message& first) {
  Adapter& adapter = *first.requester;
  QueuePair& qp = *first.qp;
  const bool at_once = adapter.waiting.empty() && first.chained == nullptr &&
                       adapter.next_turn <= now() && adapter.packets < kMaxPackets;
  if (at_once && first.asked.bytes <= mtu_) return start_alone(first);
  adapter.waiting.push_if(qp.send_queue.empty(), qp);
  for (Message* message = &first; message != nullptr; message = message->chained) {
    adapter.wqes.add(*message);
    qp.send_queue.push(*message);
  }
  if (UNLIKELY(at_once)) return out_of_line([this, &adapter] { take_turn(adapter, true); });
  ask_for_turn(adapter);
}

/// The turn of a single packet that finds the scheduler idle, and so need not queue.
void Pipeline::start_alone(Message& message) {
  const Picoseconds now = message.at;
  message.requester->wqes.add(message);
  message.requester->pipeline.book(now, turn_);
  message.bytes = message.asked.bytes;
  admit(message, now);
  gather_contexts<Stage::kIssue>(message);
}

void Pipeline::ask_for_turn(Adapter& adapter) {
  if (adapter.turn_scheduled || adapter.waiting.empty() || adapter.packets >= kMaxPackets) return;
  adapter.turn_scheduled = true;
  calendar_.schedule(adapter, Kind::kTurn, std::max(adapter.next_turn, now()));
}

// Whatever has gathered on a QP by its turn shares that turn and one read of WQEs.
void Pipeline::take_turn(Adapter& adapter, bool wqe_came_along) {
  QueuePair& qp = adapter.waiting.pop();
  prefetch<sizeof qp>(qp.next);
  Packet** link = qp.next_packet;
  uint32_t count = 0;
  uint32_t wqes = 0;
  Trip fetch{now()};
  adapter.pipeline.book(fetch.now, turn_);
  do {
    Packet& packet = cut_packet(qp);
    admit(packet, fetch.now);
    if (LIKELY(packet.offset == 0)) wqes += wqe_bytes(packet);
  } while (++count < per_turn_ && !qp.send_queue.empty());
  if (UNLIKELY(!qp.send_queue.empty())) adapter.waiting.push(qp);

  if (wqes > 0 && !wqe_came_along) {
    ++adapter.counts.wqe_fetches;
    adapter.pcie.read(
        fetch, Traffic::kControl,
        LIKELY(wqes < costs_.size()) ? costs_[wqes].read : adapter.pcie.read_of(wqes));
  }
  for (; count > 0; --count) {
    Packet& packet = **link;
    link = &packet.successor;
    packet.trip.wait_until(fetch.start);
    packet.trip.time += fetch.time;
    gather_contexts<Stage::kIssue>(packet);
  }
  if (!adapter.waiting.empty()) prefetch(&adapter.waiting.front().send_queue.front());
  adapter.turn_scheduled = false;
  ask_for_turn(adapter);
}

Packet& Pipeline::cut_packet(QueuePair& qp) {
  Message& message = qp.send_queue.front();
  const uint32_t left = message.asked.bytes - message.offset;
  if (left <= mtu_) [[likely]] {
    message.bytes = left;
    return qp.send_queue.pop();
  }
  Packet& packet = packets_.take();
  packet.message = &message;
  packet.offset = std::exchange(message.offset, message.offset + mtu_);
  packet.bytes = mtu_;
  return packet;
}

/// Gives a new packet its place in its QP's order and in the pipeline.
void Pipeline::admit(Packet& packet, Picoseconds now) {
  const Message& message = *packet.message;
  Adapter& adapter = *message.requester;
  QueuePair& qp = *message.qp;
  ++adapter.packets;
  packet.number = qp.made++;
  *std::exchange(qp.next_packet, &packet.successor) = &packet;
  const int64_t steps = packet.fetches() ? 1 : costs_[packet.bytes].steps;
  Trip trip = Trip::through(adapter.pipeline, now, steps * issue_);
  adapter.next_turn = trip.end();
  if (LIKELY(packet.offset == 0)) trip.wait_until(qp.unit.book(now, qp_gap_));
  packet.trip = trip;
}

void Pipeline::begin_serving(Packet& packet) {
  const bool atomic = is_in(packet.request().opcode, kAtomics);
  packet.trip = Trip::through(packet.message->responder->pipeline, packet.at,
                              UNLIKELY(atomic) ? atomic_ : serve_ * costs_[packet.bytes].steps);
  gather_contexts<Stage::kServe>(packet);
}

void Pipeline::begin_responding(Packet& packet) {
  Server& pipeline = packet.message->requester->pipeline;
  if (packet.fetches()) {
    packet.trip = Trip::through(pipeline, packet.at, response_ * costs_[packet.bytes].steps);
  } else if (packet.is_acknowledged()) {
    packet.trip = Trip::through(pipeline, packet.at, ack_);
  } else {
    packet.trip = {packet.at};
  }
  gather_contexts<Stage::kRespond>(packet);
}

template <Stage kStage>
void Pipeline::gather_contexts(Packet& packet) {
  if (lookups<kStage>().gather(packet)) pass_in_order<kStage>(packet);
}

/// Goes on with a packet whose context has come, and with those that had joined its fetch.
template <ContextType kType>
[[gnu::noinline, gnu::flatten]] void Pipeline::answer(Packet& packet) {
  packet.adapter_at(packet.stage).cache<kType>().answer(packet);
  resume_all<kType>(packet, packet.stale);
}

/// The same, with the first packet's way laid out in line.
template <Stage kStage>
void Pipeline::answer_for_qpc(Packet& packet) {
  packet.adapter_at(kStage).cache<kQpc>().answer(packet);
  Asker* const joined = packet.joined;
  const bool stale = packet.stale;
  resume<kStage, kQpc>(packet, stale);
  if (joined != nullptr) resume_all<kQpc>(*joined, stale);
}

template <ContextType kType>
[[gnu::noinline, gnu::flatten]] void Pipeline::resume_all(Asker& first, bool stale) {
  for (Asker* next = &first; next != nullptr;) {
    auto& packet = static_cast<Packet&>(*std::exchange(next, next->joined));
    switch (packet.stage) {
      case Stage::kIssue: resume<Stage::kIssue, kType>(packet, stale); break;
      case Stage::kServe: resume<Stage::kServe, kType>(packet, stale); break;
      case Stage::kRespond: resume<Stage::kRespond, kType>(packet, stale); break;
    }
  }
}

template <Stage kStage, ContextType kType>
void Pipeline::resume(Packet& packet, bool stale) {
  if (lookups<kStage>().template resume<kType>(packet, now(), stale)) pass_in_order<kStage>(packet);
}

// Packets look up their contexts side by side, but each QP's leave a stage in order.
template <Stage kStage>
void Pipeline::pass_in_order(Packet& packet) {
  Progress& progress = packet.message->qp->stages[raw(kStage)];
  if (UNLIKELY(packet.number != progress.passed)) {
    packet.stage = kStage;
    packet.ready = true;
    ++progress.overtakers;
    return;
  }
  leave<kStage>(packet);
  if (UNLIKELY(progress.overtakers > 0)) release_overtakers<kStage>(packet);
}

template <Stage kStage>
[[gnu::noinline, gnu::flatten]] void Pipeline::release_overtakers(const Packet& gone) {
  Progress& progress = gone.message->qp->stages[raw(kStage)];
  for (Packet* next = gone.successor;
       progress.overtakers > 0 && next->ready && next->stage == kStage; next = next->successor) {
    --progress.overtakers;
    next->ready = false;
    next->trip.put_off(now());
    leave<kStage>(*next);
  }
}

template <Stage kStage>
void Pipeline::leave(Packet& packet) {
  ++packet.message->qp->stages[raw(kStage)].passed;
  if (kStage == Stage::kIssue) issue(packet);
  if (kStage == Stage::kServe) serve(packet);
  if (kStage == Stage::kRespond) complete(packet);
}

void Pipeline::issue(Packet& packet) {
  const Message& message = *packet.message;
  const Request& request = message.asked;
  Trip trip = packet.trip;
  if (!packet.fetches() && !packet.is_inline()) {
    message.requester->pcie.read(trip, Traffic::kPayload, costs_[packet.bytes].read);
  }
  transmit(trip, request, *message.requester, *message.responder,
           request.opcode == Opcode::kRead ? 0 : packet.bytes);
  calendar_.schedule(packet, Kind::kRequest, trip.end());
}

void Pipeline::serve(Packet& packet) {
  const Message& message = *packet.message;
  Adapter& adapter = *message.responder;
  if (UNLIKELY(is_in(message.asked.opcode, kAtomics))) return serve_atomic(packet);
  Trip trip = packet.trip;
  if (message.asked.opcode == Opcode::kRead) {
    adapter.pcie.read(trip, Traffic::kPayload, costs_[packet.bytes].read);
    transmit(trip, message.asked, adapter, *message.requester, packet.bytes);
  } else {
    // The acknowledgement waits for the writes to be sent, but not for them to land.
    if (packet.consumes_receive())
      adapter.pcie.read(trip, Traffic::kControl, costs_[kReceiveWqeBytes].read);
    if (packet.bytes > 0) adapter.pcie.write(trip, costs_[packet.bytes].write);
    if (packet.consumes_receive()) adapter.pcie.write(trip, costs_[kCqeBytes].write);
    if (packet.is_acknowledged()) transmit(trip, message.asked, adapter, *message.requester, 0);
  }
  calendar_.schedule(packet, Kind::kResponse, trip.end());
}

// The lock is held while the word is read and written, so the longer of the two counts.
[[gnu::noinline, gnu::flatten]] void Pipeline::serve_atomic(Packet& packet) {
  const Message& message = *packet.message;
  Trip trip = packet.trip;
  Adapter& adapter = *message.responder;
  if (UNLIKELY(adapter.locks.empty())) adapter.locks.resize(nic_.atomics.locks);
  const uint32_t lock = message.asked.remote.address % nic_.atomics.locks;
  const Picoseconds hold = from_ns(nic_.atomics.hold_ns);
  const Picoseconds start = adapter.locks[lock].book(trip.now, hold);
  if (observer_ != nullptr) observer_->locked(message.asked, start - trip.now);
  const Picoseconds held_until = trip.time + hold;
  trip.wait_until(start);
  adapter.pcie.read(trip, Traffic::kPayload, costs_[kAtomicBytes].read);
  adapter.pcie.write(trip, costs_[kAtomicBytes].write);
  trip.time = std::max(trip.time, held_until);
  transmit(trip, message.asked, adapter, *message.requester, packet.bytes);
  calendar_.schedule(packet, Kind::kResponse, trip.end());
}

void Pipeline::complete(Packet& packet) {
  Message& message = *packet.message;
  Adapter& adapter = *message.requester;
  QueuePair& qp = *message.qp;
  Trip trip = packet.trip;
  if (packet.fetches()) adapter.pcie.write(trip, costs_[packet.bytes].write);
  qp.next_packet = qp.next_packet == &packet.successor ? &qp.unfollowed : qp.next_packet;
  if (packet.is_last()) [[likely]] {
    if (!adapter.wqes.remove(message)) [[unlikely]] {
      ++adapter.counts.wqe_refetches;
      trip.pass(adapter.pipeline, from_ns(nic_.wqe.refetch_ns));
      adapter.pcie.read(trip, Traffic::kControl, costs_[wqe_bytes(message)].read);
    }
    if (message.asked.signalled) adapter.pcie.write(trip, costs_[kCqeBytes].write);
    qp.last_completion = std::max(qp.last_completion, trip.end() + adapter.pcie.write_latency());
    calendar_.schedule(message, Kind::kCompletion, qp.last_completion);
  } else {
    packets_.give_back(packet);
  }
  if (UNLIKELY(adapter.packets-- == kMaxPackets)) ask_for_turn(adapter);
}

// The switch cuts through, so the receiving side adds only the wait for other senders.
void Pipeline::transmit(Trip& trip, const Request& request, Adapter& from, Adapter& to,
                        uint32_t payload) const {
  if (UNLIKELY(&from == &to) && !request.hairpin) return;
  const Traffic traffic = payload > 0 ? Traffic::kPayload : Traffic::kControl;
  const Picoseconds time = costs_[payload].link;
  from.link_out.carry(trip, traffic, time);
  to.link_in.wait_to_carry(trip, traffic, time);
  trip.time += link_latency_;
}

}  // namespace verbatim::model
