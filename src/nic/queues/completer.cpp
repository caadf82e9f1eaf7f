#include "nic/queues/completer.h"

#include "nic/diagnosis/explain.h"
#include "nic/queues/flush.h"

namespace verbatim::nic {

[[gnu::noinline]] void notify(Nic& nic, QpCq cq, bool solicited) {
  if (const uint32_t token = cq.arming().begin(solicited); token != 0) {
    deliver_event(nic, cq, token);
  } else if (cq.arming().unfinished() != 0) {
    // Our completion now depends on another producer's event.
    nic.watch(cq.qp);
  }
}

void deliver_event(Nic& nic, QpCq cq, uint32_t token) {
  if (cq.place().channel != fabric::Handle::kNone) {
    nic.peers.post(cq.qp.context.owner, cq.place().channel, {0, raw(cq.place().subject)});
  }
  cq.arming().finish(token);
}

[[gnu::noinline, gnu::flatten]] void complete_ahead(const QpView& qp, Opcode opcode, uint16_t slot,
                                                    uint32_t length) {
  Completion completion = send_completion(opcode, slot, length);
  completion.flags = Completion::kAhead;
  qp.block->send.ahead.store(slot + 1, std::memory_order_relaxed);
  if (!try_push(QpCq::send(qp), completion))
    qp.block->send.ahead.store(0, std::memory_order_relaxed);
}

[[gnu::noinline, gnu::cold]] void count_error(Nic& nic, const QpContext& qp, bool send,
                                              uint8_t status) {
  fabric::UsageCounters& usage = nic.usage_of(qp);
  ++(send ? usage.send_errors : usage.receive_errors)[status];
}

[[gnu::noinline, gnu::cold]] void report_overrun(Nic& nic, Reader& reader, QpCq cq) {
  if (cq.place().ignore_overrun) return;
  const QpContext& qp = cq.qp.context;
  trace::emit(trace::CqOverrun{qp.number, traced(cq.place().subject)});
  ++nic.usage_of(qp).cq_overruns;
  explain(nic, qp,
          {.outcome = Mishap::kCompletionLost,
           .cause = cause::Overrun{cq.ring().capacity(), cq.receives}});
  if (!cq.ring().header().overrun.exchange(true)) {
    nic.raise(qp, IBV_EVENT_CQ_ERR, cq.place().subject);
  }
  if (enter_error(cq.qp, {cause::Stop::kOverrun})) {
    const bool srq = qp.transport == Transport::kXrcSrq;
    nic.raise(qp, srq ? IBV_EVENT_SRQ_ERR : IBV_EVENT_QP_FATAL, qp.subject);
    Pipeline pipeline(nic, reader);
    flush_receives(pipeline, cq.qp);
  }
}

}  // namespace verbatim::nic
