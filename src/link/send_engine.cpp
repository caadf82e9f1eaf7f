#include "link/send_engine.h"

#include "link/injection.h"
#include "link/overtaking.h"
#include "link/wire/requester.h"
#include "nic/diagnosis/diagnosis.h"

namespace verbatim::link {
namespace {

/// A late NIC that is told to catch up gets no second chance, so it `insists`.
bool take_ring(nic::SendState& state, bool insists) {
  constexpr std::chrono::milliseconds kPatience{100};
  const auto take = [&] { return !state.running.exchange(true, std::memory_order_acquire); };
  return take() || (insists && os::wait_until(os::Clock::now() + kPatience, take));
}

/// One request, under pins of its own, so that a Clear never waits for a whole queue.
/// Sets `enough` if the occasion calls for no more.
Backlog resume_one(nic::Nic& nic, nic::Reader& reader, QpNumber number, Occasion occasion,
                   bool& enough) {
  nic::Pipeline pipeline(nic, reader);
  const nic::Pinned<nic::QpView> qp = pipeline.qp(number);
  if (!qp) return qp.busy ? Backlog::kStuck : Backlog::kNone;
  nic::SendState& state = qp->block->send;
  if (state.empty() || !qp->liveness->alive()) return Backlog::kNone;
  const bool hostile = qp->hostility != nullptr && qp->wire == nullptr;
  if (hostile && !is_due(*qp, occasion)) return Backlog::kStuck;
  if (!take_ring(state, hostile && occasion == Occasion::kNeed)) return Backlog::kStuck;

  pipeline.notes.hurried = occasion != Occasion::kNeed || nic.broker.is_this_process();
  const uint32_t progress = state.progress;
  bool finished = true;
  if (!state.empty()) {
    const uint64_t head = state.head.load(std::memory_order_relaxed);
    nic::StoredRequest& stored = qp->sends.at(head);
    ibv_sge scratch;
    enough = hostile && occasion == Occasion::kPoll && stored.request.has(IBV_SEND_SIGNALED);
    finished = hostile ? attempt_oldest(pipeline, *qp, occasion)
                       : attempt(pipeline, *qp, stored.request, stored.sges(scratch));
    if (finished) {
      state.forget_attempts();
      state.head.store(head + 1, std::memory_order_release);
    }
  }
  const bool moved = finished || (qp->wire != nullptr && state.progress != progress);
  announce_if_drained(nic, *qp);
  state.running.store(false, std::memory_order_release);
  if (state.empty()) return Backlog::kNone;
  return moved ? Backlog::kShrinking : Backlog::kStuck;
}

trace::Refused::Cause traced(nic::Verdict verdict) {
  using enum nic::Verdict;
  switch (verdict) {
    case kNotReady:
    case kNeverReady: return trace::Refused::kNoReceive;
    case kInvalidRequest: return trace::Refused::kInvalidRequest;
    case kAccessDenied: return trace::Refused::kRemoteAccess;
    case kRemoteFailure: return trace::Refused::kRemoteFailure;
    case kLocalProtection: return trace::Refused::kLocalAccess;
    default:
      return is_local_error(verdict) ? trace::Refused::kLocalOther : trace::Refused::kNoAnswer;
  }
}

[[gnu::noinline, gnu::cold]] void trace_refusal(const nic::QpView& qp,
                                                const nic::WorkRequest& request,
                                                nic::Verdict verdict) {
  if (verdict <= nic::Verdict::kBusy || verdict == qp.block->send.waiting_for) return;
  trace::emit(trace::Refused{qp.context.number, nic::local_destination_of(qp.context, request),
                             request.slot, traced(verdict)});
}

}  // namespace

bool has_begun(const nic::QpView& qp) {
  const nic::SendState& send = qp.block->send;
  return send.progress != 0 || send.injection == nic::InjectionStage::kDelivered ||
         (qp.wire != nullptr && wire::has_begun(qp));
}

void announce_if_drained(nic::Nic& nic, const nic::QpView& qp) {
  std::atomic<bool>& wanted = qp.block->send.announces_drain;
  if (wanted && qp.state() == IBV_QPS_SQD && !has_begun(qp) && wanted.exchange(false)) {
    nic.raise(qp.context, IBV_EVENT_SQ_DRAINED, qp.context.subject);
  }
}

[[gnu::flatten, gnu::noinline]] nic::Response execute(nic::Pipeline& pipeline,
                                                      const nic::QpView& qp,
                                                      const nic::WorkRequest& request,
                                                      nic::SgeList sges) {
  const nic::Response response =
      is_in(request.opcode, kLocalOnly)        ? nic::change_window(pipeline, qp.context, request)
      : nic::path_of(qp.context, request).wire ? wire::transmit(pipeline, qp, request, sges)
                                               : transmit(pipeline, qp, request, sges);
  if (UNLIKELY(is_local_error(response.verdict)) && !nic::is_known(pipeline.notes.cause)) {
    pipeline.notes.cause =
        nic::diagnose_request(pipeline.nic, qp.context, request, sges, response.verdict);
  }
  if (trace::active()) trace_refusal(qp, request, response.verdict);
  return response;
}

[[gnu::flatten, gnu::noinline]] bool attempt(nic::Pipeline& pipeline, const nic::QpView& qp,
                                             const nic::WorkRequest& request, nic::SgeList sges) {
  const nic::SendState& send = qp.block->send;
  if (const ibv_qp_state state = qp.state(); state != IBV_QPS_RTS) [[unlikely]] {
    if (state == IBV_QPS_SQD && !has_begun(qp)) return false;
    if (state != IBV_QPS_SQD) {
      nic::explain_flush(pipeline.nic, qp, nic::Mishap::kSendsFlushed);
      nic::complete_send(pipeline, qp, request, IBV_WC_WR_FLUSH_ERR);
      return true;
    }
  }
  // A request stays chosen even if its rule is removed.
  if (UNLIKELY(qp.faulted || send.injection != nic::InjectionStage::kUndecided)) {
    return attempt_with_faults(pipeline, qp, request, sges);
  }
  return nic::conclude(pipeline, qp, request, execute(pipeline, qp, request, sges));
}

[[gnu::noinline]] Backlog resume(nic::Nic& nic, nic::Reader& reader, QpNumber number,
                                 uint32_t limit, Occasion occasion) {
  bool enough = false;
  for (uint32_t done = 0; done < limit && !enough; ++done) {
    const Backlog backlog = resume_one(nic, reader, number, occasion, enough);
    if (backlog == Backlog::kNone || (backlog == Backlog::kStuck && done == 0)) return backlog;
    if (backlog == Backlog::kStuck) break;
  }
  return Backlog::kShrinking;
}

}  // namespace verbatim::link
