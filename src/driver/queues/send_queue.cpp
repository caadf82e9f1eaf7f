#include "driver/queues/send_queue.h"

#include "driver/queues/operands.h"
#include "link/wire/connection.h"
#include "trace/writer.h"

namespace verbatim::driver {
namespace {

constexpr uint32_t kLeastInlineBytes = 64;
constexpr size_t kGatheredBytes = 256;
/// ibv_send_wr has no fields for these.
constexpr OpcodeSet kExtendedOnly = set_of(Opcode::kFlush, Opcode::kAtomicWrite);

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

[[gnu::noinline]] bool SendQueue::try_in_full(nic::Reader& reader, const nic::WorkRequest& request,
                                              nic::SgeList sges) {
  if (UNLIKELY(hostile_ || !block().send.empty())) return false;
  nic::Pipeline pipeline(driver_.nic(), reader);
  const nic::Pinned<nic::QpView> qp = pipeline.qp(number_);
  // A request for another machine may have to be sent again, from the ring.
  if (!qp || qp->wire != nullptr || !link::attempt(pipeline, *qp, request, sges)) return false;
  circuit_.close(pipeline, *qp);
  return true;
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
  if (UNLIKELY(state.faulted_since.load(std::memory_order_relaxed) != os::Time{})) {
    ring_.note_posted(state.tail, tail);
  }
  const bool resumes = wire_ ? !more : hostile_ ? !postpone(tail) : !state.empty();
  circuit_.open();
  state.tail = tail;
  if (resumes) resume();
  // The program may never call another verb.
  if (!state.watched && !state.watched.exchange(true)) {
    driver_.broker().tell(fabric::Watch{number_});
  }
  driver_.parked().add(number_);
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
