#pragma once

#include "nic/atomics.h"
#include "nic/diagnosis/explain.h"
#include "nic/held_write.h"
#include "nic/message.h"
#include "nic/queues/completer.h"
#include "nic/queues/flush.h"
#include "nic/windows.h"

namespace verbatim::nic {

/// Executes one message that a QP has admitted: places it, consumes a receive and completes that.
/// An express lane brings only messages that consume a receive.
template <class Lane>
class Operation {
 public:
  /// `queue` has the receives, the CQ and the PD: it is the QP itself, or an XRC SRQ.
  Operation(Lane& pipeline, const QpView& qp, const QpView& queue, const Message& message)
      : pipeline_(pipeline), qp_(qp), queue_(queue), message_(message), request_(message.request) {}

  Verdict execute() {
    if constexpr (Lane::kExpress) {
      queue_.receive_cq.prepare_push();
      return is_in(opcode(), kSends) ? send() : write_with_immediate();
    } else {
      if (UNLIKELY(qp_.hostility != nullptr) && !prepare_hostile()) return Verdict::kBusy;
      if (UNLIKELY(pipeline_.notes.sabotage)) return sabotage(*pipeline_.notes.sabotage);
      if (is_in(opcode(), kSends)) return send();
      if (opcode() == Opcode::kWrite) return write();
      if (opcode() == Opcode::kWriteWithImmediate) return write_with_immediate();
      if (UNLIKELY(!permits(qp_.context, opcode()))) return Verdict::kInvalidRequest;
      return opcode() == Opcode::kRead ? read() : opcode() == Opcode::kFlush ? flush() : atomic();
    }
  }

 private:
  using Buffer = typename Lane::Buffer;
  using Receive = typename Lane::Receive;

  Opcode opcode() const { return Lane::opcode(request_); }
  Fragment fragment() const {
    return Lane::kExpress || message_.fragment == nullptr ? Fragment{} : *message_.fragment;
  }
  bool holds_receive() const { return fragment().held != nullptr && fragment().held->holds; }
  bool is_datagram() const { return Lane::is_datagram(qp_.context.transport, request_); }

  [[gnu::noinline, gnu::cold]] Verdict sabotage(const Sabotage& order) {
    const bool consumes =
        order.receive_status != IBV_WC_SUCCESS && is_in(opcode(), kConsumesReceive);
    Receive receive;
    if (consumes && !take(receive)) return Verdict::kNotReady;
    pipeline_.notes.cause = cause::Injected{order.rule};
    return consumes ? fail_receive(receive, order.receive_status, order.verdict) : order.verdict;
  }

  /// Anything but another Write forces out the one that is held back (o9-20).
  bool prepare_hostile() {
    pipeline_.notes.byte_order = Dice(qp_.context.seed, request_).roll(Dice::kByteOrder);
    return (opcode() == Opcode::kWrite && !pipeline_.notes.sabotage) || place_held(pipeline_, qp_);
  }

  /// Tells the event stream what the message is about to touch. Of its packets, the first speaks
  /// for all its remote memory, and the last for its receive.
  void announce(const Piece& memory, const Receive* receive = nullptr) const {
    if (Lane::kExpress || !trace::active()) return;
    const Fragment part = fragment();
    if (receive != nullptr ? !part.last : part.before != 0 || message_.packets == 0) return;
    const bool unseen_send = message_.path.wire && is_in(opcode(), kSends);
    trace::emit(
        trace::Arrived{.address = memory.address,
                       .length = unseen_send ? message_.bytes_so_far()
                                             : static_cast<uint32_t>(memory.length) + part.after,
                       .region = memory.region != nullptr ? memory.region->context.rkey : RKey{},
                       .requester = message_.path.wire ? QpNumber{} : message_.sender.number,
                       .responder = qp_.context.number,
                       .receiver = receive != nullptr ? queue_.context.number : QpNumber{},
                       .receive_slot = receive != nullptr ? receive->slot : uint16_t{},
                       .slot = request_.slot,
                       .opcode = opcode()});
  }

  /// An empty access needs no valid key (C9-88). A packet needs one for the rest of its message.
  Verdict find_target(Piece& target) {
    const uint64_t length = uint64_t{request_.length} + fragment().after;
    if (UNLIKELY(!Lane::kExpress && length == 0)) {
      target = Piece::of(&qp_, 0);
      return Verdict::kDone;
    }
    const Verdict verdict = translate(pipeline_,
                                      {qp_.context.number, queue_.context.pd, request_.rkey,
                                       request_.remote, length, access_for(opcode())},
                                      target);
    target.length = request_.length;
    return verdict;
  }

  Verdict find_write_target(Piece& target) {
    if (UNLIKELY(!permits(qp_.context, opcode()))) return Verdict::kInvalidRequest;
    return find_target(target);
  }

  static Verdict verdict_of_placing(Fault fault) {
    if (LIKELY(fault == Fault::kNone)) return Verdict::kDone;
    return fault == Fault::kSource ? Verdict::kLocalProtection : Verdict::kAccessDenied;
  }

  Verdict place(const Piece& target) {
    return verdict_of_placing(copy(pipeline_, {&target, 1}, message_.data));
  }

  Verdict answer_from(const Piece& source) {
    if (UNLIKELY(pipeline_.notes.defers_read)) return Verdict::kDone;
    return verdict_of_answer(copy(pipeline_, message_.data, {&source, 1}));
  }

  Verdict write_lazily(Verdict checked, const Piece& target) {
    if (checked != Verdict::kDone) return place_held(pipeline_, qp_) ? checked : Verdict::kBusy;
    const std::optional<Fault> fault =
        place_lazily(pipeline_, qp_, message_, target, [&] { announce(target); });
    return fault ? verdict_of_placing(*fault) : Verdict::kBusy;
  }

  Verdict write() {
    Piece target;
    const Verdict verdict = find_write_target(target);
    if (UNLIKELY(qp_.hostility != nullptr)) return write_lazily(verdict, target);
    if (verdict == Verdict::kDone) announce(target);
    return LIKELY(verdict == Verdict::kDone) ? place(target) : verdict;
  }

  Verdict read() {
    Piece source;
    const Verdict verdict = find_target(source);
    if (UNLIKELY(verdict != Verdict::kDone)) return verdict;
    announce(source);
    order_read();
    return answer_from(source);
  }

  Verdict atomic() {
    const AtomicOrder order{opcode(),        queue_.context.pd, request_.rkey,
                            request_.remote, request_.operand,  request_.swap};
    if (trace::active() && message_.ticket == 0) {
      Piece word;
      const Verdict found = locate(pipeline_, qp_.context.number, order, word);
      if (found != Verdict::kDone) return found;
      announce(word);
    }
    uint64_t original = 0;
    const Verdict verdict = execute_atomic(pipeline_, qp_, order, message_.ticket, original);
    if (UNLIKELY(verdict != Verdict::kDone || opcode() == Opcode::kAtomicWrite)) return verdict;
    return answer_from(Piece::of(&original, sizeof original));
  }

  /// Earlier Writes have been placed already, so only the checks remain.
  Verdict flush() {
    if (UNLIKELY((request_.immediate & kFlushPersistent) != 0)) return Verdict::kAccessDenied;
    const Pinned<Region> region = pipeline_.region(request_.rkey);
    if (!region) return region.busy ? Verdict::kBusy : Verdict::kAccessDenied;
    const bool whole = request_.immediate >> 8 == kFlushWholeRegion;
    Piece flushed;
    const Verdict verdict =
        translate(pipeline_,
                  {qp_.context.number, queue_.context.pd, request_.rkey,
                   whole ? RemoteAddress{region->context.start} : request_.remote,
                   whole ? 0 : request_.operand, kAccessFlushGlobal},
                  flushed);
    if (verdict == Verdict::kDone) announce({});
    return verdict;
  }

  Verdict write_with_immediate() {
    Piece target;
    if (const Verdict verdict = find_write_target(target); UNLIKELY(verdict != Verdict::kDone)) {
      return verdict;
    }
    Receive receive;
    if (UNLIKELY(!take(receive))) return Verdict::kNotReady;
    Completion completion{.opcode = IBV_WC_RECV_RDMA_WITH_IMM,
                          .flags = IBV_WC_WITH_IMM,
                          .bytes = fragment().before + request_.length,
                          .immediate = request_.immediate};
    announce(target, &receive);
    const Verdict verdict = place(target);
    if (UNLIKELY(verdict == Verdict::kLocalProtection)) return abort_receive(receive);
    if (UNLIKELY(verdict != Verdict::kDone))
      return fail_receive(receive, IBV_WC_LOC_ACCESS_ERR, verdict);
    complete_receive(receive, completion);
    return Verdict::kDone;
  }

  Verdict send() {
    Completion completion{.opcode = IBV_WC_RECV};
    Pinned<Region> window;
    if (opcode() != Opcode::kSend) {
      const bool invalidates = opcode() == Opcode::kSendWithInvalidate;
      completion.flags = invalidates ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
      completion.immediate = request_.immediate;
      if (invalidates) {
        const Verdict verdict = pipeline_.detour([&](Pipeline& full) {
          window = window_to_invalidate(full, qp_.context.number, queue_.context.pd,
                                        RKey{request_.immediate});
          return window ? Verdict::kDone : window.busy ? Verdict::kBusy : Verdict::kAccessDenied;
        });
        if (UNLIKELY(verdict != Verdict::kDone)) return verdict;
      }
    }
    const bool datagram = is_datagram();
    const uint32_t skip = datagram ? sizeof(GlobalHeaderBytes) : fragment().before;
    completion.bytes = request_.length + skip;

    // The buffer is pinned before the claim, since a claim cannot be taken back.
    Receive receive;
    Buffer buffer;
    Verdict protection{};
    for (const uint32_t depth = pipeline_.pass.depth();; pipeline_.pass.release_to(depth)) {
      if (UNLIKELY(!peek(receive))) return Verdict::kNotReady;
      buffer.count = buffer.length = 0;
      protection = translate(pipeline_, queue_.context.receive_pd, receive.sges(),
                             IBV_ACCESS_LOCAL_WRITE, completion.bytes, buffer);
      const bool fits = protection == Verdict::kDone && buffer.length == completion.bytes;
      if (UNLIKELY(protection == Verdict::kBusy || (Lane::kExpress && !fits)))
        return Verdict::kBusy;
      if (LIKELY(claim(receive))) break;
      if constexpr (Lane::kExpress) return Verdict::kBusy;
    }
    if (UNLIKELY(protection != Verdict::kDone)) {
      return fail_receive(receive, IBV_WC_LOC_PROT_ERR, Verdict::kRemoteFailure);
    }
    if (UNLIKELY(buffer.length < completion.bytes)) {
      return fail_receive(receive, IBV_WC_LOC_LEN_ERR, Verdict::kInvalidRequest);
    }

    announce({}, &receive);
    Fault fault = Fault::kNone;
    if (datagram && message_.path.global) {
      completion.flags |= IBV_WC_GRH;
      fault = place_global_header(buffer);
    }
    if (fault == Fault::kNone) fault = copy(pipeline_, buffer.pieces(), message_.data, skip);
    if (UNLIKELY(fault != Fault::kNone)) {
      if (UNLIKELY(fault == Fault::kSource)) return abort_receive(receive);
      return fail_receive(receive, IBV_WC_LOC_PROT_ERR, Verdict::kRemoteFailure);
    }
    if constexpr (!Lane::kExpress) {
      if (!fragment().last) return hold(receive);
    }
    if (window) invalidate(pipeline_.nic, *window);
    complete_receive(receive, completion);
    if constexpr (Lane::kExpress) {
      // The next buffer is likely in the same region. Its line would hold up the next completion.
      const uint64_t distance =
          queue_.receives.likely_address(receive.position() + 1) - receive.sges()[0].addr;
      __builtin_prefetch(reinterpret_cast<void*>(
                             reinterpret_cast<uintptr_t>(buffer.pieces()[0].mapped) + distance),
                         1);
    }
    return Verdict::kDone;
  }

  Fault place_global_header(const Buffer& buffer) {
    // The base and datagram transport headers and the invariant CRC.
    constexpr uint32_t kDatagramOverhead = 12 + 8 + 4;
    const uint32_t immediate = opcode() == Opcode::kSendWithImmediate ? 4 : 0;
    const GlobalHeaderBytes header = message_.path.header.encode(
        pipeline_.nic.memory.subnet.link,
        kDatagramOverhead + immediate + os::align_up(request_.length, 4));
    const Piece source = Piece::of(header.data(), header.size());
    return copy(pipeline_, buffer.pieces(), {&source, 1});
  }

  /// Claims the next receive, whatever its buffer. Returns false if there is none.
  bool take(Receive& receive) {
    do {
      if (UNLIKELY(!peek(receive))) return false;
    } while (!claim(receive));
    return true;
  }

  bool peek(Receive& receive) const {
    if (!holds_receive()) return ReceiveRing(queue_.receives).peek(receive);
    if constexpr (!Lane::kExpress) receive = fragment().held->receive;
    return true;
  }

  /// Keeps a receive for the message's next packet, or else for the flush.
  Verdict hold(const Receive& receive) {
    if (!holds_receive()) *fragment().held = {true, receive};
    keep_for_flush(qp_, queue_, receive.slot, receive.position());
    ReceiveRing::settle(pipeline_.pass.reader());
    return Verdict::kDone;
  }

  /// A RoCE completion must say which network header came (A17.4.5.1), and verbs has no field for
  /// that. ConnectX puts it in place of the service level, where programs have learnt to look.
  uint8_t roce_packet_type() const {
    constexpr uint8_t kUdpOverIpv6 = 0x9;
    constexpr uint8_t kUdpOverIpv4 = 0xa;
    return message_.path.header.destination.is_ipv4() ? kUdpOverIpv4 : kUdpOverIpv6;
  }

  bool claim(const Receive& receive) {
    if (holds_receive()) return true;
    const ReceiveRing ring = queue_.receives;
    if (UNLIKELY(!ring.claim(receive, queue_.context.number, pipeline_.nic.memory.coherence,
                             pipeline_.pass.reader(), queue_.takers))) {
      return false;
    }
    if (is_datagram()) {
      const bool roce = pipeline_.nic.memory.subnet.link == LinkLayer::kRoce;
      ring.origin(receive.slot) = {message_.sender.number, roce ? Lid{} : message_.reach.source,
                                   roce ? roce_packet_type() : message_.path.service_level,
                                   qp_.context.pkey_index};
    } else if (Lane::is_xrc(qp_.context.transport)) {
      ring.origin(receive.slot) = {qp_.context.number, {}, 0, 0};
    }
    return true;
  }

  void complete_receive(const Receive& receive, Completion completion) {
    completion.kind = Completion::kReceive;
    completion.slot = receive.slot;
    if (holds_receive()) {
      fragment().held->holds = false;
      qp_.block->receive.abandoned = 0;
    }
    if (message_.completes_ahead != nullptr && completion.status == IBV_WC_SUCCESS) {
      if constexpr (!Lane::kExpress) {
        trace::emit(trace::Completed{message_.sender.number, request_.slot, false, IBV_WC_SUCCESS});
      }
      complete_ahead(*message_.completes_ahead, opcode(), request_.slot, request_.length);
    }
    complete(pipeline_, QpCq::receive(queue_), completion, request_.has(IBV_SEND_SOLICITED));
    ReceiveRing::settle(pipeline_.pass.reader());

    const ReceiveRing& ring = queue_.receives;
    ring.prefetch(receive.position() + ReceiveRing::kLookAhead);
    uint32_t limit = ring.header().limit.load(std::memory_order_relaxed);
    if (UNLIKELY(limit != 0 && !ring.posted(receive.position() + limit) &&
                 ring.header().limit.compare_exchange_strong(limit, 0))) {
      pipeline_.nic.raise(queue_.context, IBV_EVENT_SRQ_LIMIT_REACHED, queue_.context.srq_subject);
    }
  }

  // An express lane claims a receive only once nothing can fail, so it never comes to these two.

  /// The completion reports this error to the QP's owner, so no event does.
  Verdict fail_receive(const Receive& receive, ibv_wc_status status, Verdict verdict) {
    return pipeline_.detour([&](Pipeline& full) {
      explain_receive(full, qp_, queue_, message_, receive.sges(), status);
      enter_error(qp_, {cause::Stop::kReceive, static_cast<uint8_t>(status)});
      Completion completion{.opcode = IBV_WC_RECV};
      completion.status = status;
      complete_receive(receive, completion);
      flush_receives(full, qp_);
      return verdict;
    });
  }

  /// The sender's own memory failed it part-way, which to the receiver is like its death.
  Verdict abort_receive(const Receive& receive) {
    return pipeline_.detour([&](Pipeline& full) {
      ReceiveRing::settle(full.pass.reader());
      recover_receive(full, queue_, receive.slot, receive.position());
      return Verdict::kLocalProtection;
    });
  }

  Lane& pipeline_;
  const QpView& qp_;
  const QpView& queue_;
  const Message& message_;
  const WorkRequest& request_;
};

}  // namespace verbatim::nic
