#pragma once

#include "nic/responder.h"

/// The link within one machine: the requester's thread runs the responder too.
namespace verbatim::link {

nic::Response deliver_to_group(nic::Pipeline& pipeline, const nic::Message& message);
/// Notes why a message came to no QP, and passes the verdict on.
nic::Verdict miss(nic::Pipeline& pipeline, QpNumber destination, const nic::Message& message,
                  nic::Verdict verdict);

template <class Lane>
nic::Response deliver(Lane& pipeline, QpNumber destination, const nic::Message& message) {
  if (UNLIKELY(message.path.multicast)) {
    return pipeline.detour([&](nic::Pipeline& full) { return deliver_to_group(full, message); });
  }
  const nic::Pinned<nic::QpView> qp = pipeline.qp(destination);
  const auto missed = [&](nic::Verdict verdict) {
    return pipeline.detour(
        [&](nic::Pipeline& full) { return miss(full, destination, message, verdict); });
  };
  if (UNLIKELY(!qp)) return qp.busy ? nic::Verdict::kBusy : missed(nic::Verdict::kGone);
  // A dead peer's pages stay mapped here, and a Write to them would succeed.
  if (UNLIKELY(!qp->liveness->alive())) return missed(nic::Verdict::kGone);
  if (UNLIKELY(qp->context.host != message.reach.host)) return missed(nic::Verdict::kSilent);
  return nic::respond(pipeline, *qp, message);
}

}  // namespace verbatim::link
