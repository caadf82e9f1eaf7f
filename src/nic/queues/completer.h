#pragma once

#include "nic/nic.h"
#include "nic/queues/notification.h"
#include "trace/writer.h"

/// Writes completions, and raises the events that follow from them.
namespace verbatim::nic {

/// One of a QP's two completion queues.
struct QpCq {
  const QpView& qp;
  bool receives;

  static QpCq send(const QpView& qp) { return {qp, false}; }
  static QpCq receive(const QpView& qp) { return {qp, true}; }
  const CompletionRing& ring() const { return receives ? qp.receive_cq : qp.send_cq; }
  const CqPlace& place() const { return receives ? qp.context.receive_cq : qp.context.send_cq; }
  Arming arming() const { return Arming(ring().header().arming); }
};

void notify(Nic& nic, QpCq cq, bool solicited);
/// Writes the channel event that `token` stands for.
void deliver_event(Nic& nic, QpCq cq, uint32_t token);
/// `reader` may have pins, and this adds none.
void report_overrun(Nic& nic, Reader& reader, QpCq cq);
void count_error(Nic& nic, const QpContext& qp, bool send, uint8_t status);

inline bool try_push(QpCq cq, Completion completion) {
  completion.queue = raw(cq.qp.id());
  return LIKELY(!cq.ring().header().overrun.load(std::memory_order_relaxed)) &&
         cq.ring().push(completion);
}

inline void push(Nic& nic, Reader& reader, QpCq cq, Completion completion, bool solicited) {
  if (UNLIKELY(!try_push(cq, completion))) {
    report_overrun(nic, reader, cq);
  } else if (UNLIKELY(cq.arming().needs_attention())) {
    notify(nic, cq, solicited);
  }
}

template <class Lane>
void complete(Lane& pipeline, QpCq cq, Completion completion, bool solicited = false) {
  if constexpr (!Lane::kExpress) {
    trace::emit(trace::Completed{cq.qp.context.number, completion.slot,
                                 completion.kind != Completion::kSend, completion.status});
  }
  // This is a constant wherever this is inlined for a success.
  const bool failed = completion.status != IBV_WC_SUCCESS;
  if (failed) {
    count_error(pipeline.nic, cq.qp.context, completion.kind == Completion::kSend,
                completion.status);
  }
  push(pipeline.nic, pipeline.pass.reader(), cq, completion, solicited || failed);
}

inline Completion send_completion(Opcode opcode, uint16_t slot, uint32_t length) {
  return {.opcode = completion_opcode(opcode),
          .slot = slot,
          .kind = Completion::kSend,
          .bytes = length};
}

/// A send's success. Most sends are not signaled, and would pay for this if it were inline.
template <Opcode kOpcode>
[[gnu::noinline, gnu::flatten]] void complete_success(Nic& nic, Reader& reader, const QpView& qp,
                                                      uint16_t slot, uint32_t length) {
  push(nic, reader, QpCq::send(qp), send_completion(kOpcode, slot, length), false);
}

/// On hardware the acknowledgement leaves before any reply can, and programs with one CQ count on
/// that order. So the send takes its place there before its receive completes. Its consumer holds
/// it back until conclude(), or it could learn of a message that the receiver does not have yet.
void complete_ahead(const QpView& qp, Opcode opcode, uint16_t slot, uint32_t length);

}  // namespace verbatim::nic
