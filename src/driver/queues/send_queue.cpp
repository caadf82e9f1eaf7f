#include "driver/queues/send_queue.h"

#include "driver/queues/operands.h"
#include "link/express.h"
#include "link/wire/connection.h"
#include "trace/writer.h"

namespace verbatim::driver {
namespace {

using nic::Service;

constexpr uint32_t kLeastInlineBytes = 64;
constexpr size_t kGatheredBytes = 256;
/// ibv_send_wr has no fields for these.
constexpr OpcodeSet kExtendedOnly = set_of(Opcode::kFlush, Opcode::kAtomicWrite);
/// No QP has this number.
constexpr QpNumber kUnaddressed{UINT32_MAX};

}  // namespace

SendQueue::SendQueue(Driver& driver, QpNumber number, Transport transport, ibv_qp_cap& sizes,
                     bool signal_all)
    : lanes_(lanes_for(transport)),
      transport_(transport),
      forced_flags_(signal_all ? IBV_SEND_SIGNALED : 0),
      hostile_(driver.seed()),
      depth_(sizes.max_send_wr = driver.granted_depth(sizes.max_send_wr)),
      mask_(std::bit_ceil(depth_) - 1),
      inline_bytes_(sizes.max_inline_data =
                        std::max(sizes.max_inline_data, hostile_ ? 0 : kLeastInlineBytes)),
      driver_(driver),
      wr_ids_(mask_ + 1),
      sges_(sizes.max_send_sge = std::max(sizes.max_send_sge, 1U)),
      opcodes_(opcodes_of(transport)),
      number_(number),
      guard_(driver.memory().coherence.guard(nic::context_of(number))),
      // The spare entry is for a request that has completed and not yet left the ring.
      place_{0, depth_ + 1, nic::SendRing::stride_for(sges_, inline_bytes_)},
      block_(driver.heap(), nic::QpBlock::bytes_for(transport, hostile_)),
      ring_memory_(driver.heap(), nic::SendRing::bytes_for(place_)),
      ring_(ring_memory_.data(), place_) {
  place_.offset = ring_memory_.offset();
}

SendQueue::~SendQueue() {
  if (!driver_.inherited()) end_flows();
}

void SendQueue::end_flows() {
  block().for_each_flow([&](fabric::Flow& flow) {
    driver_.memory().fold(flow, driver_.self());
    std::construct_at(&flow);
  });
}

/// `ahead` requests have been staged before this one.
bool SendQueue::has_room(uint32_t ahead) const {
  const auto outstanding =
      static_cast<uint16_t>(posted_ - retired_.load(std::memory_order_acquire));
  return LIKELY(outstanding + ahead < depth_);
}

int SendQueue::admit(uint32_t opcode, uint32_t ahead) const {
  if (UNLIKELY(opcode >= kOpcodeCount || !is_in(Opcode(opcode), opcodes_) ||
               guard_.live.load(std::memory_order_relaxed) < IBV_QPS_RTS)) {
    return EINVAL;
  }
  return has_room(ahead) ? 0 : ENOMEM;
}

void SendQueue::start(nic::WorkRequest& request, Opcode opcode, uint32_t flags,
                      uint32_t ahead) const {
  request.opcode = opcode;
  request.flags = flags | forced_flags_;
  request.slot = posted_ + ahead;
}

int SendQueue::measure(nic::WorkRequest& request, nic::SgeList sges) const {
  // Every queue takes one entry, and saying so spares a lone request the comparison.
  if (UNLIKELY((sges.size() > 1 && sges.size() > sges_) ||
               (!sges.empty() && sges.data() == nullptr))) {
    return EINVAL;
  }
  uint64_t length = 0;
  for (const ibv_sge& sge : sges) length += sge.length;
  // Too long a message completes with an error.
  request.length = std::min<uint64_t>(length, UINT32_MAX);
  if (!is_in(request.opcode, kSends | kWrites)) request.flags &= ~IBV_SEND_INLINE;
  if (!request.has(IBV_SEND_INLINE)) return 0;
  for (const ibv_sge& sge : sges) {
    if (UNLIKELY(sge.addr == 0 && sge.length != 0)) return EINVAL;
  }
  return UNLIKELY(length > inline_bytes_) ? EINVAL : 0;
}

[[gnu::noinline]] bool SendQueue::try_in_full(nic::Reader& reader, const nic::WorkRequest& request,
                                              nic::SgeList sges) {
  if (UNLIKELY(hostile_ || !block().send.empty())) {
    return false;
  }
  nic::Pipeline pipeline(driver_.nic(), reader);
  const nic::Pinned<nic::QpView> qp = pipeline.qp(number_);
  // A request for another machine may have to be sent again, from the ring.
  if (!qp || qp->wire != nullptr || !link::attempt(pipeline, *qp, request, sges)) return false;
  circuit_.close(pipeline, *qp);
  return true;
}

template <Service kService, Opcode kOpcode>
bool SendQueue::attempt(nic::Reader& reader, const nic::WorkRequest& request, const ibv_sge& sge) {
  if constexpr (kService == Service::kDatagram) {
    return link::attempt_datagram<kOpcode>(driver_.nic(), reader, number_, request, sge);
  } else {
    return link::attempt_on_circuit<kService, kOpcode>(driver_.nic(), reader, circuit_, request,
                                                       sge);
  }
}

template <Service kService, Opcode kOpcode>
[[gnu::flatten, gnu::noinline]] bool SendQueue::attempt_described(SendQueue& self,
                                                                  nic::Reader& reader,
                                                                  const nic::WorkRequest& request,
                                                                  ibv_sge sge) noexcept {
  if (request.length != sge.length) __builtin_unreachable();
  return self.attempt<kService, kOpcode>(reader, request, sge);
}

/// A lone request from the queue's own thread. A short one on RC or UC needs no call on its way,
/// and so stays in registers.
template <Service kService, Opcode kOpcode>
[[gnu::flatten, gnu::noinline]] int SendQueue::post_alone(SendQueue& self, ibv_send_wr* wr,
                                                          ibv_send_wr** failed) noexcept {
  if (UNLIKELY(wr->next != nullptr || wr->num_sge != 1 || wr->sg_list == nullptr)) {
    return self.post_list(wr, failed);
  }
  const ibv_sge sge = *wr->sg_list;
  if (kService == Service::kRcOrUc && UNLIKELY(sge.length - 1 >= nic::kOrderedBytes)) {
    return post_alone<Service::kAny, kOpcode>(self, wr, failed);
  }
  if (UNLIKELY(!self.driver_.has_reader() || !self.lock_.try_lock_biased())) {
    return self.post_list(wr, failed);
  }
  nic::WorkRequest request;
  self.start(request, kOpcode, wr->send_flags, 0);
  bool done = self.has_room(0) && self.measure(request, {&sge, 1}) == 0 &&
              describe_operands(request, *wr, kService == Service::kDatagram, {});
  if (LIKELY(done)) {
    // Only a success ends here, so an unsignaled request will have no completion.
    if (request.has(IBV_SEND_SIGNALED)) self.wr_ids_[request.slot & self.mask_] = wr->wr_id;
    nic::Reader& reader = *this_thread.reader;
    done = kService == Service::kAny
               ? attempt_described<kService, kOpcode>(self, reader, request, sge)
               : self.attempt<kService, kOpcode>(reader, request, sge);
  }
  if (LIKELY(done)) ++self.posted_;
  self.lock_.unlock_biased();
  return LIKELY(done) ? 0 : self.post_list(wr, failed);
}

template <Service kService, Opcode kOpcode>
constexpr SendQueue::Lane SendQueue::lane(bool traced) {
  Lane ways{
      [](SendQueue& self, ibv_send_wr* wr, ibv_send_wr** failed) noexcept {
        return self.post_list(wr, failed);
      },
      [](SendQueue&, nic::Reader&, const nic::WorkRequest&, ibv_sge) noexcept { return false; }};
  if constexpr (kService != Service::kDatagram || is_in(kOpcode, kPlainSends)) {
    if (!traced) ways.post = post_alone<kService, kOpcode>;
    // It may be long, and one copy of the code serves every connected transport.
    constexpr Service kWider = kService == Service::kRcOrUc ? Service::kAny : kService;
    ways.attempt = attempt_described<kWider, kOpcode>;
  }
  return ways;
}

const SendQueue::Lane* SendQueue::lanes_for(Transport transport) {
  constexpr auto kAll = []<size_t... kOpcodes>(std::index_sequence<kOpcodes...>, bool traced) {
    return std::array{std::array{lane<Service::kRcOrUc, Opcode(kOpcodes)>(traced)...},
                      std::array{lane<Service::kDatagram, Opcode(kOpcodes)>(traced)...},
                      std::array{lane<Service::kAny, Opcode(kOpcodes)>(traced)...}};
  };
  constexpr std::make_index_sequence<kExpressOpcodes> kOpcodes;
  static constexpr std::array kLanes = {kAll(kOpcodes, false), kAll(kOpcodes, true)};
  const int service = transport == Transport::kXrcSend ? 2 : transport == Transport::kUd ? 1 : 0;
  return kLanes[trace::active() ? 1 : 0][service].data();
}

bool SendQueue::try_express(nic::Reader& reader, const nic::WorkRequest& request, ibv_sge sge) {
  return raw(request.opcode) < kExpressOpcodes &&
         lanes_[raw(request.opcode)].attempt(*this, reader, request, sge);
}

/// Libraries post a header and a small payload as two inline entries. In one piece they can take
/// the express lane.
[[gnu::noinline]] bool SendQueue::try_gathered(nic::Reader& reader, const nic::WorkRequest& request,
                                               nic::SgeList sges) {
  std::array<std::byte, kGatheredBytes> bytes;
  if (!request.has(IBV_SEND_INLINE) || request.length > bytes.size()) return false;
  nic::copy_inline(sges, bytes.data());
  return try_express(reader, request, {reinterpret_cast<uintptr_t>(bytes.data()), request.length});
}

bool SendQueue::try_now(nic::Reader& reader, const nic::WorkRequest& request, nic::SgeList sges) {
  const bool done = sges.size() == 1 ? try_express(reader, request, sges[0])
                                     : try_gathered(reader, request, sges);
  return LIKELY(done) || try_in_full(reader, request, sges);
}

int SendQueue::describe(nic::WorkRequest& request, const ibv_send_wr& wr, nic::SgeList sges,
                        nic::MemoryKind window_kind) {
  if (const int error = admit(wr.opcode, 0)) return error;
  start(request, Opcode(wr.opcode), wr.send_flags, 0);
  wr_ids_[request.slot & mask_] = wr.wr_id;
  if (const int error = measure(request, sges)) return error;
  const bool described =
      !is_in(request.opcode, kExtendedOnly) &&
      describe_operands(request, wr, is_datagram(transport_, request.opcode), window_kind);
  return described ? 0 : EINVAL;
}

[[gnu::flatten, gnu::noinline]] int SendQueue::post_list(ibv_send_wr* list, ibv_send_wr** failed,
                                                         nic::MemoryKind window_kind) {
  nic::Reader* reader = driver_.reader();
  if (UNLIKELY(reader == nullptr)) return report_post(EINVAL, list, failed);
  const std::lock_guard guard(lock_);
  for (ibv_send_wr* wr = list; wr != nullptr; wr = wr->next, ++posted_) {
    const bool local = wr->opcode == IBV_WR_LOCAL_INV || wr->opcode == IBV_WR_BIND_MW;
    const nic::SgeList sges(wr->sg_list, local ? 0 : static_cast<uint32_t>(wr->num_sge));
    nic::WorkRequest request;
    if (const int error = describe(request, *wr, sges, window_kind)) {
      return report_post(refuse(error, *wr, sges), wr, failed);
    }
    if (trace::active()) trace_post(request, sges, wr != list);
    if (!try_now(*reader, request, sges)) park(request, sges, wr->next != nullptr);
  }
  return 0;
}

[[gnu::noinline]] void SendQueue::park(const nic::WorkRequest& request, nic::SgeList sges,
                                       bool more) {
  const uint64_t tail = block().send.tail.load(std::memory_order_relaxed);
  nic::StoredRequest& stored = ring_.at(tail);
  stored.request = request;
  stored.store(sges);
  publish(tail + 1, more);
}

[[gnu::noinline]] void SendQueue::publish(uint64_t tail, bool more) {
  nic::SendState& state = block().send;
  const bool resumes = wire_ ? !more : hostile_ ? !postpone(tail) : !state.empty();
  circuit_.open();
  state.tail = tail;
  // The program may never call another verb.
  if (!state.watched && !state.watched.exchange(true)) {
    driver_.broker().tell(fabric::Watch{number_});
  }
  driver_.parked().add(number_);
  if (resumes) resume();
}

bool SendQueue::postpone(uint64_t tail) {
  {
    nic::Pipeline pipeline(driver_.nic(), *this_thread.reader);
    const nic::Pinned<nic::QpView> qp = pipeline.qp(number_);
    if (!qp) return false;
    if (!link::could_overrun(*qp, tail, std::max(driver_.parked().count(), 1U))) {
      return link::postpone(pipeline, *qp, tail);
    }
  }
  driver_.stop_being_late();
  return false;
}

void SendQueue::resume() {
  if (nic::Reader* reader = driver_.reader()) {
    link::resume(driver_.nic(), *reader, number_, depth_, link::Occasion::kNeed);
  }
}

void SendQueue::begin() {
  // In a forked child the lock may be held for ever, and the ring is not there.
  const bool usable = driver_.reader() != nullptr;
  if (!driver_.inherited()) lock_.lock();
  current_ = nullptr;
  batch_size_ = 0;
  batch_error_ = usable ? 0 : EINVAL;
}

[[gnu::noinline, gnu::cold]] void SendQueue::fail_batch(int error, const Shape& request) {
  if (batch_error_ == 0) batch_error_ = refuse("wr_complete", error, request);
  current_ = nullptr;
}

[[gnu::flatten]] nic::WorkRequest* SendQueue::stage(Opcode opcode, uint64_t wr_id, uint32_t flags) {
  if (const int error = batch_error_ != 0 ? batch_error_ : admit(raw(opcode), batch_size_)) {
    fail_batch(error, {raw(opcode)});
    return nullptr;
  }
  current_ = &ring_.at(block().send.tail.load(std::memory_order_relaxed) + batch_size_);
  current_->sge_count = 0;
  nic::WorkRequest& request = current_->request;
  start(request, opcode, flags & ~IBV_SEND_INLINE, batch_size_++);
  wr_ids_[request.slot & mask_] = wr_id;
  request.length = 0;
  request.target = kUnaddressed;
  return &request;
}

[[gnu::flatten]] void SendQueue::stage_data(nic::SgeList sges) {
  if (current_ == nullptr) return fail_batch(EINVAL);
  nic::WorkRequest& request = current_->request;
  request.flags &= ~IBV_SEND_INLINE;
  if (const int error = measure(request, sges))
    return fail_batch(error, {raw(request.opcode), sges.size()});
  current_->store(sges);
}

[[gnu::flatten]] void SendQueue::stage_entry(ibv_sge sge) { stage_data({&sge, 1}); }

void SendQueue::stage_inline(const void* bytes, size_t length) {
  if (current_ == nullptr) return fail_batch(EINVAL);
  nic::WorkRequest& request = current_->request;
  if (!is_in(request.opcode, kSends | kWrites) || length > inline_bytes_ ||
      request.length + length > inline_bytes_ || (bytes == nullptr && length != 0)) {
    return fail_batch(EINVAL, {raw(request.opcode), 0, request.length + length});
  }
  std::copy_n(static_cast<const std::byte*>(bytes), length, current_->payload() + request.length);
  request.flags |= IBV_SEND_INLINE;
  request.length += length;
}

void SendQueue::check_destinations() {
  for (uint32_t index = 0; index < batch_size_; ++index) {
    const nic::WorkRequest& request = ring_.at(block().send.tail + index).request;
    if (request.target == kUnaddressed && !is_in(request.opcode, kLocalOnly)) fail_batch(EINVAL);
  }
}

[[gnu::flatten]] int SendQueue::commit() {
  if (transport_ == Transport::kUd || transport_ == Transport::kXrcSend) check_destinations();
  const int error = batch_error_;
  if (error == 0) {
    nic::Reader& reader = *this_thread.reader;
    nic::SendState& state = block().send;
    const uint64_t tail = state.tail.load(std::memory_order_relaxed);
    if (trace::active()) trace_batch();
    posted_ += batch_size_;
    for (uint32_t done = 0; done < batch_size_; ++done) {
      nic::StoredRequest& stored = ring_.at(tail + done);
      ibv_sge scratch;
      if (try_now(reader, stored.request, stored.sges(scratch))) continue;
      if (done > 0) state.head = tail + done;
      publish(tail + batch_size_);
      break;
    }
  }
  abort();
  return error;
}

void SendQueue::abort() {
  current_ = nullptr;
  lock_.unlock();
}

[[gnu::noinline]] void SendQueue::trace_post(const nic::WorkRequest& request, nic::SgeList sges,
                                             bool chained) const {
  const bool addressed = transport_ == Transport::kUd ? !request.path.wire
                                                      : transport_ == Transport::kXrcSend && !wire_;
  const bool remote = !is_in(request.opcode, kSends | set_of(Opcode::kLocalInvalidate));
  const auto posted = [&] {
    return trace::SendPosted{wr_ids_[request.slot & mask_],
                             remote ? request.remote : RemoteAddress{},
                             remote ? request.rkey : RKey{},
                             number_,
                             request.length,
                             request.immediate,
                             request.slot,
                             request.opcode,
                             request.flags,
                             addressed ? request.target : QpNumber{},
                             chained};
  };
  trace::emit_post(posted, sges);
}

[[gnu::noinline, gnu::cold]] void SendQueue::trace_batch() const {
  for (uint32_t index = 0; index < batch_size_; ++index) {
    nic::StoredRequest& stored = ring_.at(block().send.tail + index);
    ibv_sge scratch;
    trace_post(stored.request, stored.sges(scratch), index > 0);
  }
}

os::Range SendQueue::use_wire(bool used) {
  using link::wire::Connection;
  if (!used) {
    wire_.reset();
    return {};
  }
  if (!wire_) {
    wire_.emplace(driver_.heap(), sizeof(Connection));
    std::construct_at(reinterpret_cast<Connection*>(wire_->data()));
    driver_.attend_wire();
  }
  return {wire_->offset(), wire_->offset() + sizeof(Connection)};
}

void SendQueue::reset() {
  end_flows();
  std::construct_at(&block());
  if (hostile_) std::construct_at(block().hostility(transport_));
}

void SendQueue::forget_posts() {
  const std::lock_guard guard(lock_);
  posted_ = 0;
  retired_ = 0;
}

}  // namespace verbatim::driver
