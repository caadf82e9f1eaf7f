#pragma once

#include "link/direct.h"
#include "link/lateness.h"
#include "link/routing.h"
#include "link/transcript.h"
#include "nic/requester.h"
#include "nic/windows.h"

/// Takes requests through fetch, place and complete. The poster tries each at once; one that has
/// to wait goes into the send ring, where its owner or the broker picks it up.
namespace verbatim::link {

/// Fetches a request's data, has `deliver` take it along `flow`, and counts it there.
template <class Lane, class Deliver>
nic::Response carry(Lane& pipeline, const nic::QpView& qp, const nic::WorkRequest& request,
                    nic::SgeList sges, const nic::Path& path, fabric::Flow& flow, Deliver deliver) {
  const nic::QpContext& context = qp.context;
  typename Lane::Buffer data;
  if (const nic::Verdict verdict = nic::gather(pipeline, context, request, sges, data);
      UNLIKELY(verdict != nic::Verdict::kDone)) {
    return verdict;
  }
  nic::SendState& state = qp.block->send;
  bool completes_ahead = qp.one_cq && request.has(IBV_SEND_SIGNALED);
  if constexpr (!Lane::kExpress) {
    // A fault rule may want to delay the completion, and a Read that is passed completes first.
    completes_ahead &= state.injection != nic::InjectionStage::kChosen && !pipeline.notes.overtakes;
  }
  const nic::Message message{request,
                             data.pieces(),
                             context,
                             path,
                             flow.reach(),
                             state.psn.load(std::memory_order_relaxed),
                             nic::packets_of(context, request),
                             state.progress,
                             completes_ahead ? &qp : nullptr};
  const nic::Response response = deliver(message);
  if (LIKELY(response.verdict == nic::Verdict::kDone)) {
    state.psn.store(message.psn + message.packets, std::memory_order_relaxed);
  }
  if (response.verdict == nic::Verdict::kDone ||
      (!Lane::kExpress && was_lost(qp, flow, response.verdict))) {
    flow.count(is_in(Lane::opcode(request), kFetches), message.packets, request.length);
  }
  return response;
}

template <class Lane>
nic::Response transmit(Lane& pipeline, const nic::QpView& qp, const nic::WorkRequest& request,
                       nic::SgeList sges) {
  const bool datagram = Lane::is_datagram(qp.context.transport, request);
  const nic::Path& path = datagram ? request.path : qp.context.path;
  fabric::Flow* flow = flow_for(pipeline, qp, path, datagram);
  if (UNLIKELY(flow == nullptr)) return nic::Verdict::kBusy;
  return carry(pipeline, qp, request, sges, path, *flow, [&](const nic::Message& message) {
    if constexpr (!Lane::kExpress) {
      if (UNLIKELY(qp.captured)) return deliver_transcribed(pipeline, qp, message);
    }
    return deliver(pipeline, datagram ? request.target : qp.context.peer, message);
  });
}

/// Takes a request as far as it goes, without completing it. If it fails, the cause is in the
/// notes.
nic::Response execute(nic::Pipeline& pipeline, const nic::QpView& qp,
                      const nic::WorkRequest& request, nic::SgeList sges);

/// One attempt at one request. Returns false if it must be tried again.
bool attempt(nic::Pipeline& pipeline, const nic::QpView& qp, const nic::WorkRequest& request,
             nic::SgeList sges);

/// Whether the oldest request is part-way, such as an atomic that is with its executor. In SQD such
/// a request is seen through.
bool has_begun(const nic::QpView& qp);
/// Raises the event that a change to SQD has asked for, once no request is part-way.
void announce_if_drained(nic::Nic& nic, const nic::QpView& qp);

enum class Backlog : uint8_t {
  kNone,
  kStuck,     ///< The oldest request still has to wait, or someone else is at work on it.
  kShrinking  ///< Some work was done, and some remains.
};

/// Carries on with the requests in a QP's send ring, up to `limit` of them.
Backlog resume(nic::Nic& nic, nic::Reader& reader, QpNumber number, uint32_t limit,
               Occasion occasion);

}  // namespace verbatim::link
