#include "link/injection.h"

#include "link/send_engine.h"
#include "nic/diagnosis/diagnosis.h"
#include "nic/diagnosis/explain.h"
#include "nic/fault_selection.h"

namespace verbatim::link {
namespace {

using fabric::FaultKind;
using fabric::FaultRule;
using nic::InjectionStage;
using nic::Verdict;

/// The NAK behind a status. Other statuses are the requester's own affair.
std::optional<Verdict> nak_for(int32_t status) {
  switch (status) {
    case IBV_WC_REM_INV_REQ_ERR: return Verdict::kInvalidRequest;
    case IBV_WC_REM_ACCESS_ERR: return Verdict::kAccessDenied;
    case IBV_WC_REM_OP_ERR: return Verdict::kRemoteFailure;
    default: return std::nullopt;
  }
}

/// Whether hardware could do what the rule says to this request.
bool is_possible(const FaultRule& rule, const nic::QpContext& qp, const nic::WorkRequest& request) {
  const bool leaves = !is_in(request.opcode, kLocalOnly);
  if (rule.kind == FaultKind::kDrop) return leaves && !is_reliable(qp.transport);
  if (rule.incoming) return true;
  if (rule.kind == FaultKind::kDelay) return request.has(IBV_SEND_SIGNALED);
  return !is_responders_doing(ibv_wc_status(rule.code)) || (leaves && is_reliable(qp.transport));
}

std::optional<fabric::Firing> decide(nic::HostMemory& memory, const nic::QpContext& qp,
                                     const nic::WorkRequest& request,
                                     const nic::QpContext* receiver) {
  return memory.faults.decide([&](const FaultRule& rule) {
    const nic::QpContext* subject = rule.incoming ? receiver : &qp;
    return subject != nullptr && nic::selects(memory, rule, *subject) &&
           is_in(request.opcode, rule.opcodes) && is_possible(rule, qp, request);
  });
}

/// A delay counts from here, so that delays do not add up along a queue. A request that is not in
/// the ring is being posted now, and one that was there before any rule has no time of its own.
os::Time time_of_post(const nic::QpView& qp) {
  const nic::SendState& send = qp.block->send;
  if (send.empty()) return os::Clock::now();
  return std::max(qp.sends.posted_at(send.head), send.faulted_since.load());
}

InjectionStage begin(nic::Nic& nic, const nic::QpView& qp, const nic::WorkRequest& request) {
  std::atomic<os::Time>& faulted_since = qp.block->send.faulted_since;
  if (faulted_since.load() == os::Time{}) faulted_since = os::Clock::now();
  const nic::QpContext* receiver =
      is_in(request.opcode, kConsumesReceive)
          ? nic::peek_qp(nic.memory, nic::local_destination_of(qp.context, request))
          : nullptr;
  const auto firing = decide(nic.memory, qp.context, request, receiver);
  if (!firing) return InjectionStage::kSpared;
  if (is_outage(firing->kind)) {
    nic.broker.start_outage({firing->rule, firing->incoming ? receiver->host : qp.context.host});
    return InjectionStage::kSpared;
  }
  qp.block->injection.firing = *firing;
  if (firing->kind == FaultKind::kDelay)
    qp.block->injection.due = time_of_post(qp) + firing->length;
  return InjectionStage::kChosen;
}

/// The data moves at once and its completion waits, so a peer's answer can overtake that.
bool delay_completion(nic::Pipeline& pipeline, const nic::QpView& qp,
                      const nic::WorkRequest& request, nic::SgeList sges) {
  InjectionStage& stage = qp.block->send.injection;
  if (stage != InjectionStage::kDelivered) {
    const nic::Response response = execute(pipeline, qp, request, sges);
    if (response.verdict != Verdict::kDone &&
        !nic::goes_unnoticed(pipeline, qp, request, response.verdict)) {
      return nic::conclude(pipeline, qp, request, response);
    }
    stage = InjectionStage::kDelivered;
  }
  return os::Clock::now() >= qp.block->injection.due &&
         nic::conclude(pipeline, qp, request, Verdict::kDone);
}

bool fail_unsent(nic::Pipeline& pipeline, const nic::QpView& qp, const nic::WorkRequest& request,
                 const fabric::Firing& firing) {
  pipeline.notes.cause = nic::cause::Injected{firing.rule};
  const auto status = static_cast<ibv_wc_status>(firing.code);
  // With no failed request to show for it, hardware tells of the error by an event.
  const bool flushed = status == IBV_WC_WR_FLUSH_ERR;
  nic::fail_request(pipeline, qp, request, status, flushed || is_reliable(qp.context.transport));
  if (flushed) pipeline.nic.raise(qp.context, IBV_EVENT_QP_FATAL, qp.context.subject);
  return true;
}

/// For a rule that drops a message or fails its receive.
nic::Sabotage sabotage_for(const fabric::Firing& firing) {
  if (firing.kind == FaultKind::kDrop) return {firing.rule, Verdict::kSilent, IBV_WC_SUCCESS};
  const auto status = static_cast<ibv_wc_status>(firing.code);
  if (status == IBV_WC_LOC_LEN_ERR) return {firing.rule, Verdict::kInvalidRequest, status};
  if (status == IBV_WC_LOC_ACCESS_ERR) return {firing.rule, Verdict::kAccessDenied, status};
  return {firing.rule, Verdict::kRemoteFailure, status};
}

bool carry_out(nic::Pipeline& pipeline, const nic::QpView& qp, const nic::WorkRequest& request,
               nic::SgeList sges) {
  const nic::Injection& injection = qp.block->injection;
  const fabric::Firing& firing = injection.firing;
  if (qp.block->send.injection == InjectionStage::kSpared) {
    // It goes its ordinary way.
  } else if (firing.kind == FaultKind::kDelay) {
    if (!firing.incoming) return delay_completion(pipeline, qp, request, sges);
    if (os::Clock::now() < injection.due) return false;
  } else if (firing.kind == FaultKind::kDrop || firing.incoming) {
    pipeline.notes.sabotage = sabotage_for(firing);
  } else if (const std::optional<Verdict> nak = nak_for(firing.code)) {
    const bool fails_receive = nak == Verdict::kRemoteFailure;
    pipeline.notes.sabotage = {firing.rule, *nak,
                               fails_receive ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_SUCCESS};
  } else {
    return fail_unsent(pipeline, qp, request, firing);
  }
  return nic::conclude(pipeline, qp, request, execute(pipeline, qp, request, sges));
}

}  // namespace

[[gnu::noinline]] bool attempt_with_faults(nic::Pipeline& pipeline, const nic::QpView& qp,
                                           const nic::WorkRequest& request, nic::SgeList sges) {
  InjectionStage& stage = qp.block->send.injection;
  if (stage == InjectionStage::kUndecided) {
    stage = begin(pipeline.nic, qp, request);
    // A device that has just died flushes this request too.
    if (qp.state() != IBV_QPS_RTS) return false;
  }
  const bool finished = carry_out(pipeline, qp, request, sges);
  if (finished) stage = InjectionStage::kUndecided;
  return finished;
}

[[gnu::noinline]] bool intercept(nic::Pipeline& pipeline, const nic::QpContext& receiver,
                                 Interception& interception) {
  nic::Nic& nic = pipeline.nic;
  if (interception.stage == InjectionStage::kUndecided) {
    const FaultKind excluded =
        is_reliable(receiver.transport) ? FaultKind::kDrop : FaultKind::kDelay;
    const auto firing = nic.memory.faults.decide([&](const FaultRule& rule) {
      return rule.incoming && rule.kind != excluded && nic::selects(nic.memory, rule, receiver);
    });
    interception.stage = InjectionStage::kSpared;
    if (firing && is_outage(firing->kind)) {
      nic.broker.start_outage({firing->rule, receiver.host});
      return false;
    }
    if (firing)
      interception = {InjectionStage::kChosen, *firing, os::Clock::now() + firing->length};
  }
  if (interception.stage == InjectionStage::kSpared) return true;
  if (interception.firing.kind == FaultKind::kDelay) return os::Clock::now() >= interception.due;
  pipeline.notes.sabotage = sabotage_for(interception.firing);
  return true;
}

[[gnu::noinline]] os::Duration delay_of_unreliable_arrival(nic::HostMemory& memory,
                                                           const nic::QpContext& receiver) {
  const auto firing = memory.faults.decide([&](const FaultRule& rule) {
    return rule.incoming && rule.kind == FaultKind::kDelay && nic::selects(memory, rule, receiver);
  });
  return firing ? firing->length : os::Duration{};
}

}  // namespace verbatim::link
