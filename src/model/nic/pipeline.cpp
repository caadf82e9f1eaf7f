#include "model/nic/pipeline.h"

namespace verbatim::model {
namespace {

using Kind = Event::Kind;

constexpr uint32_t kDoorbellBytes = 8;
/// What a WQE has in front of its inline data.
constexpr uint32_t kWqeHeaderBytes = 36;
constexpr uint32_t kReceiveWqeBytes = 16;
constexpr uint32_t kCqeBytes = 64;
constexpr uint32_t kAtomicBytes = 8;
/// An adapter's scheduler pauses with this many in flight, which bounds the model's memory.
constexpr uint32_t kMaxPackets = 4096;

/// In the order in which they are looked up, since each leads to the next.
constexpr Needs kNeedQpc = 1, kNeedMpt = 2, kNeedMtt = 4, kNeedCqc = 8;

Needs needs_of_buffer(const End& end, uint32_t bytes) {
  return end.region != kNoRegion && bytes > 0 ? kNeedMpt | kNeedMtt : 0;
}

bool fetches(const Request& request) { return is_in(request.opcode, kFetches); }
bool is_inline(const Request& request) {
  return request.local.region == kNoRegion && !fetches(request);
}
bool is_last(const Packet& packet) { return &packet == packet.message; }
bool consumes_receive(const Packet& packet) {
  return is_last(packet) && is_in(packet.message->request.opcode, kConsumesReceive);
}

bool is_acknowledged(const Packet& packet) {
  return is_last(packet) && packet.message->request.reliable;
}

uint32_t wqe_bytes(const Request& request) {
  const uint32_t data = is_inline(request) ? std::min(request.bytes, kMaxInlineBytes) : 0;
  return Pieces(kWqeBlockBytes).of(kWqeHeaderBytes + data) * kWqeBlockBytes;
}

const End& end_at(Stage stage, const Message& message) {
  return stage == Stage::kServe ? message.request.remote : message.request.local;
}
Adapter& adapter_at(Stage stage, const Message& message) {
  return *(stage == Stage::kServe ? message.responder : message.requester);
}

[[gnu::noinline, gnu::flatten]] void wait_apart(TimedCache& cache, Asker& asker) {
  cache.wait_for(asker);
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
      case Kind::kFetched:
      case Kind::kAnswered: answer(static_cast<Packet&>(event)); break;
      default: return event;
    }
  }
}

// A lone request's WQE is written along with its doorbell. An idle scheduler uses that copy.
void Pipeline::ring(Message& first, Picoseconds at) {
  const uint32_t bytes = first.list.empty() ? wqe_bytes(first.request) : kDoorbellBytes;
  __builtin_prefetch(&first.qp->send_queue);
  ++first.requester->counts.doorbells;
  calendar_.schedule(first, Kind::kDoorbell,
                     at + first.requester->pcie.ring(now(), costs_[bytes].write));
}

void Pipeline::hear_doorbell(Message& first) {
  Adapter& adapter = *first.requester;
  QueuePair& qp = *first.qp;
  const bool at_once = adapter.waiting.empty() && first.list.empty() &&
                       adapter.next_turn <= now() && adapter.packets < kMaxPackets;
  adapter.waiting.push_if(qp.send_queue.empty(), qp);
  for (Message* message = &first;; message = &first.list.pop()) {
    adapter.wqes.add(*message);
    qp.send_queue.push(*message);
    if (first.list.empty()) break;
  }
  if (at_once) return take_turn(adapter, true);
  ask_for_turn(adapter);
}

void Pipeline::ask_for_turn(Adapter& adapter) {
  if (adapter.turn_scheduled || adapter.waiting.empty() || adapter.packets >= kMaxPackets) return;
  adapter.turn_scheduled = true;
  calendar_.schedule(adapter, Kind::kTurn, std::max(adapter.next_turn, now()));
}

// Whatever has gathered on a QP by its turn shares that turn and one read of WQEs.
void Pipeline::take_turn(Adapter& adapter, bool wqe_came_along) {
  QueuePair& qp = adapter.waiting.pop();
  prefetch(qp.next);
  Packet** link = qp.next_packet;
  uint32_t count = 0;
  uint32_t wqes = 0;
  adapter.pipeline.book(now(), turn_);
  do {
    Packet& packet = cut_packet(qp);
    const Request& request = packet.message->request;
    Trip trip{now()};
    trip.pass(adapter.pipeline, fetches(request) ? issue_ : issue_ * costs_[packet.bytes].steps);
    adapter.next_turn = trip.end();
    if (packet.offset == 0) [[likely]] {
      trip.wait_until(qp.unit.book(trip.now, qp_gap_));
      wqes += wqe_bytes(request);
    }
    packet.trip = trip;
  } while (++count < per_turn_ && !qp.send_queue.empty());
  adapter.packets += count;
  if (!qp.send_queue.empty()) adapter.waiting.push(qp);

  Trip fetch{now()};
  if (wqes > 0 && !wqe_came_along) {
    ++adapter.counts.wqe_fetches;
    adapter.pcie.read(
        fetch, Traffic::kControl,
        LIKELY(wqes < costs_.size()) ? costs_[wqes].read : adapter.pcie.read_of(wqes));
  }
  for (; count > 0; --count) {
    Packet& packet = **link;
    link = &packet.successor;
    const Request& request = packet.message->request;
    packet.trip.wait_until(fetch.start);
    packet.trip.time += fetch.time;
    gather_contexts<Stage::kIssue>(
        packet, kNeedQpc | (fetches(request) ? 0 : needs_of_buffer(request.local, packet.bytes)));
  }
  if (!adapter.waiting.empty()) prefetch(&adapter.waiting.front().send_queue.front());
  adapter.turn_scheduled = false;
  ask_for_turn(adapter);
}

Packet& Pipeline::cut_packet(QueuePair& qp) {
  Message& message = qp.send_queue.front();
  const uint32_t left = message.request.bytes - message.offset;
  Packet* packet = &message;
  if (left <= mtu_) [[likely]] {
    qp.send_queue.pop();
    packet->bytes = left;
  } else {
    packet = &packets_.take();
    packet->message = &message;
    packet->offset = message.offset;
    packet->bytes = mtu_;
    message.offset += mtu_;
  }
  packet->number = qp.made++;
  *std::exchange(qp.next_packet, &packet->successor) = packet;
  return *packet;
}

void Pipeline::begin_serving(Packet& packet) {
  const Request& request = packet.message->request;
  Trip trip{now()};
  trip.pass(packet.message->responder->pipeline, is_in(request.opcode, kAtomics)
                                                     ? from_ns(nic_.atomics.step_ns)
                                                     : serve_ * costs_[packet.bytes].steps);
  packet.trip = trip;
  gather_contexts<Stage::kServe>(packet, kNeedQpc | needs_of_buffer(request.remote, packet.bytes) |
                                             (consumes_receive(packet) ? kNeedCqc : 0));
}

void Pipeline::begin_responding(Packet& packet) {
  const Request& request = packet.message->request;
  Server& pipeline = packet.message->requester->pipeline;
  Needs needs = is_last(packet) && request.signalled ? kNeedCqc : 0;
  Trip trip{now()};
  if (fetches(request)) {
    needs |= kNeedQpc | needs_of_buffer(request.local, packet.bytes);
    trip.pass(pipeline, response_ * costs_[packet.bytes].steps);
  } else if (is_acknowledged(packet)) {
    needs |= kNeedQpc;
    trip.pass(pipeline, ack_);
  }
  packet.trip = trip;
  gather_contexts<Stage::kRespond>(packet, needs);
}

template <Stage kStage>
void Pipeline::gather_contexts(Packet& packet, Needs needs) {
  const End& end = end_at(kStage, *packet.message);
  Adapter& adapter = adapter_at(kStage, *packet.message);
  const auto obtain = [&](ContextType type, auto owner, uint32_t line) {
    TimedCache& cache = adapter.cache(type);
    // Most misses are on QPs, so only their way is laid out in line.
    const bool is_qpc = type == ContextType::kQpc;
    const bool hit = cache.hits_at_once(type, raw(owner), line);
    if (is_qpc ? hit : LIKELY(hit)) return true;
    packet.owner = raw(owner);
    packet.line = line;
    packet.stage = kStage;
    packet.awaited = type;
    packet.needs = needs;
    if (cache.is_worth_a_search() && search(cache, packet)) return true;
    is_qpc ? cache.wait_for(packet) : wait_apart(cache, packet);
    return false;
  };
  const auto obtain_once = [&](Needs need, ContextType type, auto owner) {
    if ((needs & need) == 0) return true;
    needs &= ~need;
    return obtain(type, owner, 0);
  };
  if (!obtain_once(kNeedQpc, ContextType::kQpc, end.qp)) return;
  if (!obtain_once(kNeedMpt, ContextType::kMpt, end.region)) return;
  while ((needs & kNeedMtt) != 0) {
    const int shift = end.page_shift + mtt_shift_;
    const uint64_t first = end.address + packet.offset;
    const uint64_t line = (first >> shift) + packet.translated++;
    if (LIKELY(line >= (first + packet.bytes - 1) >> shift)) {
      needs &= ~kNeedMtt;
      packet.translated = 0;
    }
    if (!obtain(ContextType::kMtt, end.region, line % HostContext::kNoShortcut)) return;
  }
  if (obtain_once(kNeedCqc, ContextType::kCqc, end.cq)) pass_in_order<kStage>(packet);
}

[[gnu::noinline, gnu::flatten]] bool Pipeline::search(TimedCache& cache, Packet& packet) const {
  if (!cache.search(packet)) return false;
  report(cache, packet, packet.stale, 0);
  return true;
}

/// Counts an answer that is stale, and tells the observer of any.
void Pipeline::report(TimedCache& cache, const Packet& packet, bool stale,
                      Picoseconds stall) const {
  if (stale) ++cache.totals.stale_reads;
  if (observer_ == nullptr) return;
  observer_->looked_up(packet.message->request,
                       {&end_at(packet.stage, *packet.message), packet.awaited, packet.line,
                        packet.outcome, stale, now(), stall});
}

/// Goes on with a packet whose context has come, and with those that had joined its fetch.
void Pipeline::answer(Packet& first) {
  TimedCache& cache = adapter_at(first.stage, *first.message).cache(first.awaited);
  if (LIKELY(first.kind == Kind::kFetched)) cache.fill(first);
  const bool stale = first.stale;
  for (Asker* next = &first; next != nullptr;) {
    auto& packet = static_cast<Packet&>(*std::exchange(next, next->joined));
    const Picoseconds stall = std::max<Picoseconds>(now() - packet.trip.now, 0);
    packet.trip.put_off(now());
    cache.totals.stall += stall;
    if (UNLIKELY(stale || observer_ != nullptr)) report(cache, packet, stale, stall);
    // The QPC comes first, so it is there by now.
    const Needs needs = packet.needs & ~kNeedQpc;
    switch (packet.stage) {
      case Stage::kIssue: gather_contexts<Stage::kIssue>(packet, needs); break;
      case Stage::kServe: gather_contexts<Stage::kServe>(packet, needs); break;
      case Stage::kRespond: gather_contexts<Stage::kRespond>(packet, needs); break;
    }
  }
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
  const Request& request = message.request;
  Trip trip = packet.trip;
  if (!fetches(request) && !is_inline(request)) {
    message.requester->pcie.read(trip, Traffic::kPayload, costs_[packet.bytes].read);
  }
  transmit(trip, request, *message.requester, *message.responder,
           request.opcode == Opcode::kRead ? 0 : packet.bytes);
  calendar_.schedule(packet, Kind::kRequest, trip.end());
}

void Pipeline::serve(Packet& packet) {
  const Message& message = *packet.message;
  Adapter& adapter = *message.responder;
  Trip trip = packet.trip;
  if (fetches(message.request)) {
    if (message.request.opcode == Opcode::kRead) {
      adapter.pcie.read(trip, Traffic::kPayload, costs_[packet.bytes].read);
    } else {
      trip = execute_atomic(trip, message);
    }
    transmit(trip, message.request, adapter, *message.requester, packet.bytes);
  } else {
    // The acknowledgement waits for the writes to be sent, but not for them to land.
    if (consumes_receive(packet))
      adapter.pcie.read(trip, Traffic::kControl, costs_[kReceiveWqeBytes].read);
    if (packet.bytes > 0) adapter.pcie.write(trip, costs_[packet.bytes].write);
    if (consumes_receive(packet)) adapter.pcie.write(trip, costs_[kCqeBytes].write);
    if (is_acknowledged(packet)) transmit(trip, message.request, adapter, *message.requester, 0);
  }
  calendar_.schedule(packet, Kind::kResponse, trip.end());
}

// The lock is held while the word is read and written, so the longer of the two counts.
Trip Pipeline::execute_atomic(Trip trip, const Message& message) {
  Adapter& adapter = *message.responder;
  if (UNLIKELY(adapter.locks.empty())) adapter.locks.resize(nic_.atomics.locks);
  const uint32_t lock = message.request.remote.address % nic_.atomics.locks;
  const Picoseconds hold = from_ns(nic_.atomics.hold_ns);
  const Picoseconds start = adapter.locks[lock].book(trip.now, hold);
  if (observer_ != nullptr) observer_->locked(message.request, start - trip.now);
  const Picoseconds held_until = trip.time + hold;
  trip.wait_until(start);
  adapter.pcie.read(trip, Traffic::kPayload, costs_[kAtomicBytes].read);
  adapter.pcie.write(trip, costs_[kAtomicBytes].write);
  trip.time = std::max(trip.time, held_until);
  return trip;
}

void Pipeline::complete(Packet& packet) {
  Message& message = *packet.message;
  Adapter& adapter = *message.requester;
  QueuePair& qp = *message.qp;
  Trip trip = packet.trip;
  if (fetches(message.request)) adapter.pcie.write(trip, costs_[packet.bytes].write);
  qp.next_packet = qp.next_packet == &packet.successor ? &qp.unfollowed : qp.next_packet;
  if (is_last(packet)) [[likely]] {
    if (!adapter.wqes.remove(message)) [[unlikely]] {
      ++adapter.counts.wqe_refetches;
      trip.pass(adapter.pipeline, from_ns(nic_.wqe.refetch_ns));
      adapter.pcie.read(trip, Traffic::kControl, costs_[wqe_bytes(message.request)].read);
    }
    if (message.request.signalled) adapter.pcie.write(trip, costs_[kCqeBytes].write);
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
