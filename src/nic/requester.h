#pragma once

#include "nic/protection.h"
#include "nic/queues/completer.h"

/// The requester's two ends of a request: fetching its data, and completing it. A link lies
/// between.
namespace verbatim::nic {

/// Checks a request's length and local keys, and translates its scatter list. `qp` is a
/// QpContext, or a copy of the fields that are used here.
template <class Lane>
Verdict gather(Lane& pipeline, const auto& qp, const WorkRequest& request, SgeList sges,
               typename Lane::Buffer& data) {
  const uint64_t longest =
      Lane::is_datagram(qp.transport, request) ? limits::kMtuBytes : limits::kMessageBytes;
  if (UNLIKELY(request.length > longest ||
               (is_in(Lane::opcode(request), kAtomics) && request.length != sizeof(uint64_t)))) {
    return Verdict::kLocalLength;
  }
  if (request.has(IBV_SEND_INLINE)) {
    for (const ibv_sge& sge : sges)
      data.add(Piece::of(reinterpret_cast<void*>(sge.addr), sge.length));
    return Verdict::kDone;
  }
  const uint32_t access = is_in(Lane::opcode(request), kFetches) ? IBV_ACCESS_LOCAL_WRITE : 0;
  return translate(pipeline, qp.pd, sges, access, request.length, data);
}

/// How many PSNs a request takes. An empty one takes one.
uint32_t packets_of(const auto& qp, const auto& request) {
  return request.length <= bytes_of(IBV_MTU_256) ? 1 : ((request.length - 1) >> qp.mtu_shift) + 1;
}

inline void complete_send(Pipeline& pipeline, const QpView& qp, const WorkRequest& request,
                          ibv_wc_status status) {
  Completion completion = send_completion(request.opcode, request.slot, request.length);
  completion.status = status;
  complete(pipeline, QpCq::send(qp), completion);
}

/// Completes a request with an error, and stops its whole QP or only the send queue.
void fail_request(Pipeline& pipeline, const QpView& qp, const WorkRequest& request,
                  ibv_wc_status status, bool stops_qp);

/// If an unreliable QP's message was lost, accounts for it and returns true.
bool goes_unnoticed(Pipeline& pipeline, const QpView& qp, const WorkRequest& request,
                    Verdict verdict);

/// Deals with an attempt that did not succeed. Returns false if the request must be tried again.
bool conclude_failure(Pipeline& pipeline, const QpView& qp, const WorkRequest& request,
                      Response response);

template <class Lane>
bool conclude(Lane& pipeline, const QpView& qp, const WorkRequest& request, Response response) {
  if (UNLIKELY(response.verdict != Verdict::kDone)) {
    if constexpr (Lane::kExpress) {
      return false;
    } else {
      return conclude_failure(pipeline, qp, request, response);
    }
  }
  if (!request.has(IBV_SEND_SIGNALED)) return true;
  std::atomic<uint32_t>& ahead = qp.block->send.ahead;
  if (is_in(Lane::opcode(request), kConsumesReceive) &&
      ahead.load(std::memory_order_relaxed) != 0) {
    ahead.store(0, std::memory_order_release);
    const QpCq cq = QpCq::send(qp);
    if (UNLIKELY(cq.arming().needs_attention())) notify(pipeline.nic, cq, false);
  } else if constexpr (Lane::kExpress && is_in(Lane::opcode({}), kFetches)) {
    // These are nearly always signaled, so the completion is worth its room in the lane.
    complete(pipeline, QpCq::send(qp),
             send_completion(Lane::opcode({}), request.slot, request.length));
  } else if constexpr (Lane::kExpress) {
    complete_success<Lane::opcode({})>(pipeline.nic, pipeline.pass.reader(), qp, request.slot,
                                       request.length);
  } else {
    complete_send(pipeline, qp, request, IBV_WC_SUCCESS);
  }
  return true;
}

}  // namespace verbatim::nic
