#pragma once

#include "nic/operation.h"

namespace verbatim::nic {

inline bool is_for(const QpContext& qp, const QpContext& sender) {
  return qp.transport ==
         (sender.transport == Transport::kXrcSend ? Transport::kXrcReceive : sender.transport);
}

/// Whether the QP takes any notice of the message.
template <class Lane>
bool admits(Lane& pipeline, const QpView& qp, const Message& message) {
  const QpContext& context = qp.context;
  const QpContext& sender = message.sender;
  if (UNLIKELY(!is_for(context, sender) || !qp.accepts_requests())) return false;
  if (UNLIKELY((message.reach.partitions >> context.pkey_index & 1) == 0)) {
    if (!Lane::kExpress) ++pipeline.nic.memory.subnet[context.host].bad_pkeys;
    return false;
  }
  if (Lane::is_datagram(context.transport, message.request)) {
    const QKey offered = is_controlled(message.request.qkey) ? sender.qkey : message.request.qkey;
    if (!Lane::kExpress && offered != context.qkey)
      ++pipeline.nic.memory.subnet[context.host].bad_qkeys;
    return offered == context.qkey;
  }
  // A reliable QP that answers elsewhere, or expects another PSN, gives its sender only timeouts.
  return LIKELY(context.transport == Transport::kUc ||
                (context.peer == sender.number && context.path.lid == message.reach.source &&
                 qp.block->receive.psn.load(std::memory_order_relaxed) == message.psn));
}

template <class Lane>
Pinned<QpView> find_xrc_srq(Lane& pipeline, const QpContext& qp, QpNumber number) {
  const Pinned<QpView> srq = pipeline.qp(number);
  if (!srq) return srq;
  const bool usable = srq->context.transport == Transport::kXrcSrq &&
                      srq->context.xrc_domain == qp.xrc_domain && srq->liveness->alive() &&
                      srq->accepts_requests();
  return usable ? srq : Pinned<QpView>{};
}

void announce_connection(Nic& nic, const QpView& qp);
void count_reached(Nic& nic, const QpView& qp);
/// An unreliable QP drops a bad request. A reliable one answers with a NAK and stops.
Response refuse(Pipeline& pipeline, const QpView& qp, const QpView* queue, const Message& message,
                Verdict verdict);
Verdict ignore(Pipeline& pipeline, const QpView& qp, const Message& message);

/// Executes a message that a QP has admitted.
template <class Lane>
Response serve(Lane& pipeline, const QpView& qp, const Message& message) {
  Pinned<QpView> queue{&qp};
  Verdict verdict = Verdict::kDone;
  if (UNLIKELY(Lane::is_xrc(qp.context.transport))) {
    queue = find_xrc_srq(pipeline, qp.context, message.request.target);
    if (!queue) verdict = queue.busy ? Verdict::kBusy : Verdict::kInvalidRequest;
  }
  if (verdict == Verdict::kDone) verdict = Operation(pipeline, qp, *queue, message).execute();
  if (UNLIKELY(verdict != Verdict::kDone)) {
    return pipeline.detour(
        [&](Pipeline& full) { return refuse(full, qp, queue.value, message, verdict); });
  }
  if (!Lane::is_datagram(qp.context.transport, message.request)) {
    qp.block->receive.psn.store(message.psn + message.packets, std::memory_order_relaxed);
  }
  if constexpr (!Lane::kExpress) pipeline.notes.served_by = &qp;
  return verdict;
}

/// The responder: checks a message against a QP's state and keys, and executes it. Unless it
/// answers kDone or an error, it has changed nothing.
template <class Lane>
Response respond(Lane& pipeline, const QpView& qp, const Message& message) {
  if (UNLIKELY(!admits(pipeline, qp, message))) {
    return pipeline.detour([&](Pipeline& full) { return ignore(full, qp, message); });
  }
  const bool first = !qp.block->receive.reached.load(std::memory_order_relaxed);
  if (UNLIKELY(first)) {
    if constexpr (Lane::kExpress) return Verdict::kBusy;
    if (qp.state() == IBV_QPS_RTR) announce_connection(pipeline.nic, qp);
  }
  const Response response = serve(pipeline, qp, message);
  if (UNLIKELY(first && response.verdict == Verdict::kDone)) count_reached(pipeline.nic, qp);
  return response;
}

}  // namespace verbatim::nic
