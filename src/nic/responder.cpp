#include "nic/responder.h"

namespace verbatim::nic {

[[gnu::noinline]] void announce_connection(Nic& nic, const QpView& qp) {
  if (!qp.block->receive.established.exchange(true) && qp.context.transport != Transport::kUd) {
    nic.raise(qp.context, IBV_EVENT_COMM_EST, qp.context.subject);
  }
}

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

}  // namespace verbatim::nic
