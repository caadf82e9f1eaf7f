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

bool fetches(const Request& request) { return is_in(request.opcode, kFetches); }
bool is_inline(const Request& request) {
  return request.local.region == kNoRegion && !fetches(request);
}
bool is_last(const Packet& packet) { return LIKELY(&packet == packet.message); }
bool consumes_receive(const Packet& packet) {
  return is_in(packet.message->request.opcode, kConsumesReceive) && is_last(packet);
}

bool is_acknowledged(const Packet& packet) {
  return is_last(packet) && packet.message->request.reliable;
}

uint32_t wqe_bytes(const Request& request) {
  if (!is_inline(request)) return kWqeBlockBytes;
  const uint32_t data = std::min(request.bytes, kMaxInlineBytes);
  return Pieces(kWqeBlockBytes).of(kWqeHeaderBytes + data) * kWqeBlockBytes;
}

const End& end_at(Stage stage, const Message& message) {
  return stage == Stage::kServe ? message.request.remote : message.request.local;
}
Adapter& adapter_at(Stage stage, const Message& message) {
  return *(stage == Stage::kServe ? message.responder : message.requester);
}

template <ContextType kType>
TimedCache<kType>& cache_at(Stage stage, const Packet& packet) {
  return adapter_at(stage, *packet.message).cache<kType>();
}

bool needs_qpc(Stage stage, const Packet& packet) {
  return stage != Stage::kRespond || fetches(packet.message->request) || is_acknowledged(packet);
}

/// The requester reads its buffer as it issues, or else fills it with the response.
bool needs_buffer(Stage stage, const Packet& packet) {
  const Message& message = *packet.message;
  if (stage != Stage::kServe && fetches(message.request) != (stage == Stage::kRespond))
    return false;
  return LIKELY(end_at(stage, message).region != kNoRegion && packet.bytes > 0);
}

bool needs_cqc(Stage stage, const Packet& packet) {
  if (stage == Stage::kServe) return consumes_receive(packet);
  return stage == Stage::kRespond && is_last(packet) && packet.message->request.signalled;
}

void ask_for(Packet& packet, Stage stage, ContextType type, uint32_t owner, uint32_t line) {
  constexpr std::array kForQpc{Kind::kQpcToIssue, Kind::kQpcToServe, Kind::kQpcToRespond};
  packet.kind = std::array{kForQpc[raw(stage)], Kind::kCqcAnswer, Kind::kMptAnswer,
                           Kind::kMttAnswer}[raw(type)];
  packet.stage = stage;
  packet.owner = owner;
  packet.line = line;
}

[[gnu::noinline, gnu::flatten]] void wait_apart(auto& cache, Asker& asker) {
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
  const uint32_t bytes = first.chained == nullptr ? wqe_bytes(first.request) : kDoorbellBytes;
  ++first.requester->counts.doorbells;
  calendar_.schedule(first, Kind::kDoorbell,
                     at + first.requester->pcie.ring(now(), costs_[bytes].write));
}

void Pipeline::hear_doorbell(Message& first) {
  Adapter& adapter = *first.requester;
  QueuePair& qp = *first.qp;
  const bool at_once = adapter.waiting.empty() && first.chained == nullptr &&
                       adapter.next_turn <= now() && adapter.packets < kMaxPackets;
  if (at_once && first.request.bytes <= mtu_) return start_alone(first);
  adapter.waiting.push_if(qp.send_queue.empty(), qp);
  for (Message* message = &first; message != nullptr; message = message->chained) {
    adapter.wqes.add(*message);
    qp.send_queue.push(*message);
  }
  if (UNLIKELY(at_once)) return take_turn_at_once(adapter);
  ask_for_turn(adapter);
}

/// The turn of a single packet that finds the scheduler idle, and so need not queue.
void Pipeline::start_alone(Message& message) {
  const Picoseconds now = message.at;
  message.requester->wqes.add(message);
  message.requester->pipeline.book(now, turn_);
  message.bytes = message.request.bytes;
  admit(message, now);
  gather_contexts<Stage::kIssue>(message);
}

[[gnu::noinline, gnu::flatten]] void Pipeline::take_turn_at_once(Adapter& adapter) {
  take_turn(adapter, true);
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
    if (LIKELY(packet.offset == 0)) wqes += wqe_bytes(packet.message->request);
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
  const uint32_t left = message.request.bytes - message.offset;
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
  const int64_t steps = fetches(message.request) ? 1 : costs_[packet.bytes].steps;
  Trip trip = Trip::through(adapter.pipeline, now, steps * issue_);
  adapter.next_turn = trip.end();
  if (LIKELY(packet.offset == 0)) trip.wait_until(qp.unit.book(now, qp_gap_));
  packet.trip = trip;
}

void Pipeline::begin_serving(Packet& packet) {
  const bool atomic = is_in(packet.message->request.opcode, kAtomics);
  packet.trip = Trip::through(packet.message->responder->pipeline, packet.at,
                              UNLIKELY(atomic) ? atomic_ : serve_ * costs_[packet.bytes].steps);
  gather_contexts<Stage::kServe>(packet);
}

void Pipeline::begin_responding(Packet& packet) {
  Server& pipeline = packet.message->requester->pipeline;
  if (fetches(packet.message->request)) {
    packet.trip = Trip::through(pipeline, packet.at, response_ * costs_[packet.bytes].steps);
  } else if (is_acknowledged(packet)) {
    packet.trip = Trip::through(pipeline, packet.at, ack_);
  } else {
    packet.trip = {packet.at};
  }
  gather_contexts<Stage::kRespond>(packet);
}

// A stage looks up the QPC, the MPT, the MTT and the CQC in that order, since each leads to the
// next. A packet that has to wait for one goes on from there in answer().
template <Stage kStage>
void Pipeline::gather_contexts(Packet& packet) {
  const QpId qp = end_at(kStage, *packet.message).qp;
  if (needs_qpc(kStage, packet) && !obtain<kStage, kQpc>(packet, raw(qp))) return;
  gather_after<kStage, kQpc>(packet);
}

template <Stage kStage, ContextType kLast>
void Pipeline::gather_after(Packet& packet) {
  const End& end = end_at(kStage, *packet.message);
  if (kLast == kQpc ? needs_buffer(kStage, packet) : kLast != kCqc) {
    if (kLast == kQpc && !obtain<kStage, kMpt>(packet, raw(end.region))) return;
    if (!(kLast == kMtt ? translate_rest<kStage>(packet) : translate<kStage>(packet))) return;
  }
  if (kLast != kCqc && needs_cqc(kStage, packet) && !obtain<kStage, kCqc>(packet, raw(end.cq))) {
    return;
  }
  pass_in_order<kStage>(packet);
}

/// The first and last entry of the MTT that the packet's bytes need.
std::pair<uint64_t, uint64_t> Pipeline::mtt_lines(const Packet& packet, const End& end) const {
  const int shift = end.page_shift + mtt_shift_;
  const uint64_t address = end.address + packet.offset;
  return {address >> shift, (address + packet.bytes - 1) >> shift};
}

template <Stage kStage>
bool Pipeline::translate(Packet& packet) {
  const End& end = end_at(kStage, *packet.message);
  const auto [first, last] = mtt_lines(packet, end);
  const bool hit =
      first == last && hits_at_once<kStage, kMtt>(packet, raw(end.region), first % Asker::kNoLine);
  return LIKELY(hit) || translate_apart<kStage>(packet);
}

template <Stage kStage>
[[gnu::noinline, gnu::flatten]] bool Pipeline::translate_apart(Packet& packet) {
  packet.translated = 0;
  return translate_rest<kStage>(packet);
}

template <Stage kStage>
bool Pipeline::translate_rest(Packet& packet) {
  const End& end = end_at(kStage, *packet.message);
  const auto [first, last] = mtt_lines(packet, end);
  while (first + packet.translated <= last) {
    const uint32_t line = (first + packet.translated++) % Asker::kNoLine;
    if (!search_or_wait<kStage, kMtt>(packet, raw(end.region), line)) return false;
  }
  return true;
}

/// False if the packet has to wait.
template <Stage kStage, ContextType kType>
bool Pipeline::obtain(Packet& packet, uint32_t owner) {
  const bool hit = hits_at_once<kStage, kType>(packet, owner, 0);
  if (kType == kQpc ? hit : LIKELY(hit)) return true;
  TimedCache<kType>& cache = cache_at<kType>(kStage, packet);
  // Most misses are on QPs, so only their way is laid out in line.
  if (kType != kQpc || UNLIKELY(cache.is_worth_a_search())) {
    return obtain_apart<kStage, kType>(packet, owner);
  }
  ask_for(packet, kStage, kType, owner, 0);
  cache.wait_for(packet);
  return false;
}

template <Stage kStage, ContextType kType>
[[gnu::noinline, gnu::flatten]] bool Pipeline::obtain_apart(Packet& packet, uint32_t owner) {
  return search_or_wait<kStage, kType>(packet, owner, 0);
}

template <Stage kStage, ContextType kType>
bool Pipeline::search_or_wait(Packet& packet, uint32_t owner, uint32_t line) {
  TimedCache<kType>& cache = cache_at<kType>(kStage, packet);
  ask_for(packet, kStage, kType, owner, line);
  if (cache.search(packet)) {
    report<kType>(packet, kStage, packet.stale, 0);
    return true;
  }
  wait_apart(cache, packet);
  return false;
}

template <Stage kStage, ContextType kType>
bool Pipeline::hits_at_once(Packet& packet, uint32_t owner, uint32_t line) {
  if (!cache_at<kType>(kStage, packet).hits_at_once(owner, line)) return false;
  if (UNLIKELY(observer_ != nullptr)) {
    const Message& message = *packet.message;
    observer_->looked_up(message.request,
                         {&end_at(kStage, message), kType, line, Outcome::kHit, false, now(), 0});
  }
  return true;
}

/// Counts an answer that is stale, and tells the observer of any.
template <ContextType kType>
void Pipeline::report(const Packet& packet, Stage stage, bool stale, Picoseconds stall) const {
  const Message& message = *packet.message;
  if (UNLIKELY(stale)) ++cache_at<kType>(stage, packet).totals.stale_reads;
  if (LIKELY(observer_ == nullptr)) return;
  observer_->looked_up(message.request, {&end_at(stage, message), kType, packet.line,
                                         packet.outcome, stale, now(), stall});
}

/// Goes on with a packet whose context has come, and with those that had joined its fetch.
template <ContextType kType>
[[gnu::noinline, gnu::flatten]] void Pipeline::answer(Packet& packet) {
  cache_at<kType>(packet.stage, packet).answer(packet);
  go_on_all<kType>(packet, packet.stale);
}

/// The same, with the first packet's way laid out in line.
template <Stage kStage>
void Pipeline::answer_for_qpc(Packet& packet) {
  cache_at<kQpc>(kStage, packet).answer(packet);
  Asker* const joined = packet.joined;
  const bool stale = packet.stale;
  go_on<kStage, kQpc>(packet, stale);
  if (joined != nullptr) go_on_all<kQpc>(*joined, stale);
}

template <ContextType kType>
[[gnu::noinline, gnu::flatten]] void Pipeline::go_on_all(Asker& first, bool stale) {
  for (Asker* next = &first; next != nullptr;) {
    auto& packet = static_cast<Packet&>(*std::exchange(next, next->joined));
    switch (packet.stage) {
      case Stage::kIssue: go_on<Stage::kIssue, kType>(packet, stale); break;
      case Stage::kServe: go_on<Stage::kServe, kType>(packet, stale); break;
      case Stage::kRespond: go_on<Stage::kRespond, kType>(packet, stale); break;
    }
  }
}

template <Stage kStage, ContextType kType>
void Pipeline::go_on(Packet& packet, bool stale) {
  const Picoseconds stall = std::max<Picoseconds>(now() - packet.trip.now, 0);
  packet.trip.put_off(now());
  cache_at<kType>(kStage, packet).totals.stall += stall;
  report<kType>(packet, kStage, stale, stall);
  gather_after<kStage, kType>(packet);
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
  if (UNLIKELY(is_in(message.request.opcode, kAtomics))) return serve_atomic(packet);
  Trip trip = packet.trip;
  if (message.request.opcode == Opcode::kRead) {
    adapter.pcie.read(trip, Traffic::kPayload, costs_[packet.bytes].read);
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
[[gnu::noinline, gnu::flatten]] void Pipeline::serve_atomic(Packet& packet) {
  const Message& message = *packet.message;
  Trip trip = packet.trip;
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
  transmit(trip, message.request, adapter, *message.requester, packet.bytes);
  calendar_.schedule(packet, Kind::kResponse, trip.end());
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
