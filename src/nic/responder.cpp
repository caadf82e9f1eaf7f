#include "nic/responder.h"

#include "nic/atomics.h"
#include "nic/completer.h"
#include "nic/flush.h"
#include "nic/windows.h"

namespace verbatim::nic {
namespace {

/// The base and datagram transport headers and the invariant CRC.
constexpr uint32_t kDatagramOverhead = 12 + 8 + 4;

/// One message at one QP.
class Responder {
 public:
  /// `queue` has the receives, the CQ and the PD: it is the QP itself, or an XRC SRQ.
  Responder(Pipeline& pipeline, const QpView& qp, const QpView& queue, const Message& message)
      : pipeline_(pipeline), qp_(qp), queue_(queue), message_(message), request_(message.request) {}

  Verdict execute() {
    if (request_.opcode == Opcode::kWrite) return write();
    if (is_in(request_.opcode, kSends)) return send();
    switch (request_.opcode) {
      case Opcode::kWriteWithImmediate: return write_with_immediate();
      case Opcode::kRead: return read();
      case Opcode::kFlush: return flush();
      default: return atomic();
    }
  }

 private:
  bool allows(uint32_t access) const { return (qp_.context.access & access) != 0; }
  bool allows_fetch(uint32_t access) const {
    return allows(access) && qp_.context.reads_accepted > 0;
  }

  /// An empty access needs no valid key (C9-88).
  Verdict find_target(uint64_t length, uint32_t access, Piece& target) {
    if (length == 0) [[unlikely]] {
      target = Piece::of(this, 0);
      return Verdict::kDone;
    }
    return translate(
        pipeline_,
        {qp_.context.number, queue_.context.pd, request_.rkey, request_.remote, length, access},
        target);
  }

  Verdict find_write_target(Piece& target) {
    if (!allows(IBV_ACCESS_REMOTE_WRITE)) return Verdict::kInvalidRequest;
    return find_target(request_.length, IBV_ACCESS_REMOTE_WRITE, target);
  }

  Verdict place(const Piece& target) {
    const Fault fault = copy(pipeline_.nic, {&target, 1}, message_.data);
    if (fault == Fault::kNone) [[likely]]
      return Verdict::kDone;
    return fault == Fault::kSource ? Verdict::kLocalProtection : Verdict::kAccessDenied;
  }

  Verdict answer_from(const Piece& source) {
    const Fault fault = copy(pipeline_.nic, message_.data, {&source, 1});
    if (fault == Fault::kNone) [[likely]]
      return Verdict::kDone;
    return fault == Fault::kSource ? Verdict::kAccessDenied : Verdict::kLocalProtection;
  }

  Verdict write() {
    Piece target;
    const Verdict verdict = find_write_target(target);
    return verdict == Verdict::kDone ? place(target) : verdict;
  }

  Verdict read() {
    if (!allows_fetch(IBV_ACCESS_REMOTE_READ)) return Verdict::kInvalidRequest;
    Piece source;
    const Verdict verdict = find_target(request_.length, IBV_ACCESS_REMOTE_READ, source);
    return verdict == Verdict::kDone ? answer_from(source) : verdict;
  }

  Verdict atomic() {
    const bool fetches = request_.opcode != Opcode::kAtomicWrite;
    if (fetches ? !allows_fetch(IBV_ACCESS_REMOTE_ATOMIC) : !allows(IBV_ACCESS_REMOTE_WRITE)) {
      return Verdict::kInvalidRequest;
    }
    const AtomicOrder order{request_.opcode, queue_.context.pd, request_.rkey,
                            request_.remote, request_.operand,  request_.swap};
    uint64_t original = 0;
    const Verdict verdict = execute_atomic(pipeline_, qp_, order, message_.ticket, original);
    if (verdict != Verdict::kDone || !fetches) return verdict;
    return answer_from(Piece::of(&original, sizeof original));
  }

  /// Earlier Writes have been placed already, so only the checks remain.
  [[gnu::noinline]] Verdict flush() {
    if (!allows(kAccessFlushGlobal)) return Verdict::kInvalidRequest;
    if ((request_.immediate & kFlushPersistent) != 0) return Verdict::kAccessDenied;
    const Pinned<Region> region = pipeline_.region(request_.rkey);
    if (!region) return region.busy ? Verdict::kBusy : Verdict::kAccessDenied;
    const bool whole = request_.immediate >> 8 == kFlushWholeRegion;
    Piece flushed;
    return translate(pipeline_,
                     {qp_.context.number, queue_.context.pd, request_.rkey,
                      whole ? RemoteAddress{region->context.start} : request_.remote,
                      whole ? 0 : request_.operand, kAccessFlushGlobal},
                     flushed);
  }

  Verdict write_with_immediate() {
    Piece target;
    if (const Verdict verdict = find_write_target(target); verdict != Verdict::kDone) {
      return verdict;
    }
    Receive receive;
    do {
      if (!queue_.receives.peek(receive)) return Verdict::kNotReady;
    } while (!claim(receive));
    Completion completion{.opcode = IBV_WC_RECV_RDMA_WITH_IMM,
                          .flags = IBV_WC_WITH_IMM,
                          .bytes = request_.length,
                          .immediate = request_.immediate};
    const Verdict verdict = place(target);
    if (verdict == Verdict::kLocalProtection) return abort_receive(receive);
    if (verdict != Verdict::kDone) return fail_receive(receive, IBV_WC_LOC_ACCESS_ERR, verdict);
    complete_receive(receive, completion);
    return Verdict::kDone;
  }

  Verdict send() {
    Completion completion{.opcode = IBV_WC_RECV};
    Pinned<Region> window;
    if (request_.opcode != Opcode::kSend) {
      const bool invalidates = request_.opcode == Opcode::kSendWithInvalidate;
      completion.flags = invalidates ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
      completion.immediate = request_.immediate;
      if (invalidates) {
        window = window_to_invalidate(pipeline_, qp_.context.number, queue_.context.pd,
                                      RKey{request_.immediate});
        if (!window) return window.busy ? Verdict::kBusy : Verdict::kAccessDenied;
      }
    }
    const bool datagram = qp_.context.transport == Transport::kUd;
    const uint32_t skip = datagram ? sizeof(GlobalHeaderBytes) : 0;
    completion.bytes = request_.length + skip;

    // The buffer is pinned before the claim, since a claim cannot be taken back.
    Receive receive;
    Buffer buffer;
    Verdict protection{};
    for (const uint32_t depth = pipeline_.pass.depth();; pipeline_.pass.release_to(depth)) {
      if (!queue_.receives.peek(receive)) return Verdict::kNotReady;
      buffer.count = buffer.length = 0;
      protection = translate(pipeline_, queue_.context.receive_pd, receive.sges(),
                             IBV_ACCESS_LOCAL_WRITE, completion.bytes, buffer);
      if (protection == Verdict::kBusy) return protection;
      if (claim(receive)) break;
    }
    if (protection != Verdict::kDone) [[unlikely]] {
      return fail_receive(receive, IBV_WC_LOC_PROT_ERR, Verdict::kRemoteFailure);
    }
    if (buffer.length < completion.bytes) [[unlikely]] {
      return fail_receive(receive, IBV_WC_LOC_LEN_ERR, Verdict::kInvalidRequest);
    }

    Fault fault = Fault::kNone;
    if (datagram && message_.path.global) {
      completion.flags |= IBV_WC_GRH;
      fault = place_global_header(buffer);
    }
    if (fault == Fault::kNone) fault = copy(pipeline_.nic, buffer.pieces(), message_.data, skip);
    if (fault != Fault::kNone) [[unlikely]] {
      if (fault == Fault::kSource) return abort_receive(receive);
      return fail_receive(receive, IBV_WC_LOC_PROT_ERR, Verdict::kRemoteFailure);
    }
    if (window) invalidate(*window);
    complete_receive(receive, completion);
    return Verdict::kDone;
  }

  [[gnu::noinline]] Fault place_global_header(const Buffer& buffer) {
    const uint32_t immediate = request_.opcode == Opcode::kSendWithImmediate ? 4 : 0;
    const GlobalHeaderBytes header = message_.path.header.encode(
        pipeline_.nic.memory.subnet.link,
        kDatagramOverhead + immediate + os::align_up(request_.length, 4));
    const Piece source = Piece::of(header.data(), header.size());
    return copy(pipeline_.nic, buffer.pieces(), {&source, 1});
  }

  bool claim(const Receive& receive) {
    const ReceiveRing& ring = queue_.receives;
    if (!ring.claim(receive, queue_.context.number, pipeline_.nic.memory.coherence,
                    pipeline_.pass.reader())) {
      return false;
    }
    if (qp_.context.transport == Transport::kUd) {
      ring.origin(receive.slot) = {message_.sender.number,
                                   pipeline_.nic.memory.subnet[message_.sender.host].lid,
                                   message_.path.service_level, qp_.context.pkey_index};
    } else if (&queue_ != &qp_) {
      ring.origin(receive.slot) = {qp_.context.number, {}, 0, 0};
    }
    return true;
  }

  void complete_receive(const Receive& receive, Completion completion) {
    completion.kind = Completion::kReceive;
    completion.slot = receive.slot;
    complete(pipeline_, QpCq::receive(queue_), completion, request_.has(IBV_SEND_SOLICITED));
    ReceiveRing::settle(pipeline_.pass.reader());

    const ReceiveRing& ring = queue_.receives;
    ring.prefetch(receive.position() + 2);
    uint32_t limit = ring.header().limit.load(std::memory_order_relaxed);
    if (limit != 0 && !ring.posted(receive.position() + limit) &&
        ring.header().limit.compare_exchange_strong(limit, 0)) [[unlikely]] {
      pipeline_.nic.raise(queue_.context, IBV_EVENT_SRQ_LIMIT_REACHED, queue_.context.srq_subject);
    }
  }

  /// The completion reports this error to the QP's owner, so no event does.
  [[gnu::noinline, gnu::cold]] Verdict fail_receive(const Receive& receive, ibv_wc_status status,
                                                    Verdict verdict) {
    enter_error(qp_);
    Completion completion{.opcode = IBV_WC_RECV};
    completion.status = status;
    complete_receive(receive, completion);
    flush_receives(pipeline_, qp_);
    return verdict;
  }

  /// The sender's own memory failed it part-way, which to the receiver is like its death.
  [[gnu::noinline, gnu::cold]] Verdict abort_receive(const Receive& receive) {
    ReceiveRing::settle(pipeline_.pass.reader());
    recover_receive(pipeline_, queue_, receive.slot, receive.position());
    return Verdict::kLocalProtection;
  }

  Pipeline& pipeline_;
  const QpView& qp_;
  const QpView& queue_;
  const Message& message_;
  const WorkRequest& request_;
};

bool is_for(const QpContext& qp, const QpContext& sender) {
  return qp.transport ==
         (sender.transport == Transport::kXrcSend ? Transport::kXrcReceive : sender.transport);
}

/// Whether the QP takes any notice of the message.
bool admits(Nic& nic, const QpView& qp, const Message& message) {
  const QpContext& context = qp.context;
  const QpContext& sender = message.sender;
  if (!is_for(context, sender) || !qp.accepts_requests()) return false;
  if (!may_communicate(context.pkey, sender.pkey)) [[unlikely]] {
    ++nic.memory.subnet[context.host].bad_pkeys;
    return false;
  }
  if (context.transport == Transport::kUd) {
    const QKey offered = is_controlled(message.request.qkey) ? sender.qkey : message.request.qkey;
    if (offered != context.qkey) ++nic.memory.subnet[context.host].bad_qkeys;
    return offered == context.qkey;
  }
  // A reliable QP that answers elsewhere, or expects another PSN, gives its sender only timeouts.
  return context.transport == Transport::kUc ||
         (context.peer == sender.number && context.path.destination == sender.host &&
          qp.block->receive.psn.load(std::memory_order_relaxed) == message.psn);
}

[[gnu::noinline]] void announce_connection(Nic& nic, const QpView& qp) {
  if (qp.context.transport != Transport::kUd && !qp.block->receive.established.exchange(true)) {
    nic.raise(qp.context, IBV_EVENT_COMM_EST, qp.context.subject);
  }
}

/// An unreliable QP drops a bad request. A reliable one answers with a NAK and stops.
[[gnu::noinline, gnu::cold]] Response refuse(Pipeline& pipeline, const QpView& qp,
                                             Verdict verdict) {
  if (!qp.liveness->alive()) return Verdict::kGone;
  if (verdict == Verdict::kNotReady) return {verdict, qp.context.rnr_timer};
  if (verdict != Verdict::kInvalidRequest && verdict != Verdict::kAccessDenied) return verdict;
  if (is_reliable(qp.context.transport) && enter_error(qp)) {
    const bool access = verdict == Verdict::kAccessDenied;
    pipeline.nic.raise(qp.context, access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR,
                       qp.context.subject);
    flush_receives(pipeline, qp);
  }
  return verdict;
}

[[gnu::noinline]] Pinned<QpView> find_xrc_srq(Pipeline& pipeline, const QpContext& qp,
                                              QpNumber number) {
  const Pinned<QpView> srq = pipeline.qp(number);
  if (!srq) return srq;
  const bool usable = srq->context.transport == Transport::kXrcSrq &&
                      srq->context.xrc_domain == qp.xrc_domain && srq->liveness->alive() &&
                      srq->accepts_requests();
  return usable ? srq : Pinned<QpView>{};
}

}  // namespace

Response respond(Pipeline& pipeline, const QpView& qp, const Message& message) {
  if (!admits(pipeline.nic, qp, message)) [[unlikely]]
    return Verdict::kSilent;
  if (qp.state() == IBV_QPS_RTR) announce_connection(pipeline.nic, qp);

  Pinned<QpView> queue{&qp};
  if (qp.context.transport == Transport::kXrcReceive) [[unlikely]] {
    queue = find_xrc_srq(pipeline, qp.context, message.request.target);
    if (!queue) return refuse(pipeline, qp, queue.busy ? Verdict::kBusy : Verdict::kInvalidRequest);
  }
  const Verdict verdict = Responder(pipeline, qp, *queue, message).execute();
  if (verdict != Verdict::kDone) [[unlikely]]
    return refuse(pipeline, qp, verdict);
  if (qp.context.transport != Transport::kUd) {
    qp.block->receive.psn.store(message.psn + message.packets, std::memory_order_relaxed);
  }
  return verdict;
}

}  // namespace verbatim::nic
