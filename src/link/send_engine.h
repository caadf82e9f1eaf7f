#pragma once

#include "link/direct.h"
#include "nic/requester.h"
#include "nic/windows.h"

/// Takes requests through fetch, place and complete. The poster tries each at once; one that has
/// to wait goes into the send ring, where its owner or the broker picks it up.
namespace verbatim::link {

inline nic::Response transmit(nic::Pipeline& pipeline, const nic::QpView& qp,
                              const nic::WorkRequest& request, nic::SgeList sges) {
  const nic::QpContext& context = qp.context;
  nic::Buffer data;
  if (const nic::Verdict verdict = nic::gather(pipeline, context, request, sges, data);
      verdict != nic::Verdict::kDone) [[unlikely]] {
    return verdict;
  }
  nic::SendState& state = qp.block->send;
  const bool datagram = context.transport == Transport::kUd;
  const nic::Message message{request,
                             data.pieces(),
                             context,
                             datagram ? request.path : context.path,
                             state.psn.load(std::memory_order_relaxed),
                             nic::packets_of(context, request),
                             state.progress};
  const nic::Response response =
      deliver(pipeline, datagram ? request.target : context.peer, message);
  if (response.verdict == nic::Verdict::kDone) {
    state.psn.store(message.psn + message.packets, std::memory_order_relaxed);
  }
  return response;
}

/// One attempt at one request. Returns false if it must be tried again.
inline bool attempt(nic::Pipeline& pipeline, const nic::QpView& qp, const nic::WorkRequest& request,
                    nic::SgeList sges) {
  if (const ibv_qp_state state = qp.state(); state != IBV_QPS_RTS) [[unlikely]] {
    // In SQD an atomic that is with its executor has begun, and so is seen through.
    if (state == IBV_QPS_SQD && qp.block->send.progress == 0) return false;
    if (state != IBV_QPS_SQD) {
      nic::complete_send(pipeline, qp, request, IBV_WC_WR_FLUSH_ERR);
      return true;
    }
  }
  const nic::Response response = is_in(request.opcode, kLocalOnly)
                                     ? nic::change_window(pipeline, qp.context, request)
                                     : transmit(pipeline, qp, request, sges);
  return nic::conclude(pipeline, qp, request, response);
}

enum class Backlog : uint8_t {
  kNone,
  kStuck,     ///< The oldest request still has to wait, or someone else is at work on it.
  kShrinking  ///< Some requests finished, and some remain.
};

/// Carries on with the requests in a QP's send ring, up to `limit` of them.
Backlog resume(nic::Nic& nic, nic::Reader& reader, QpNumber number, uint32_t limit);

}  // namespace verbatim::link
