#pragma once

#include "nic/responder.h"

/// The link within one machine: the requester's thread runs the responder too.
namespace verbatim::link {

nic::Response deliver_to_group(nic::Pipeline& pipeline, const nic::Message& message);

template <class Lane>
nic::Response deliver(Lane& pipeline, QpNumber destination, const nic::Message& message) {
  if (UNLIKELY(message.path.multicast)) {
    return pipeline.detour([&](nic::Pipeline& full) { return deliver_to_group(full, message); });
  }
  const nic::Pinned<nic::QpView> qp = pipeline.qp(destination);
  if (UNLIKELY(!qp)) return qp.busy ? nic::Verdict::kBusy : nic::Verdict::kGone;
  // A dead peer's pages stay mapped here, and a Write to them would succeed.
  if (UNLIKELY(!qp->liveness->alive())) return nic::Verdict::kGone;
  if (UNLIKELY(qp->context.host != message.reach.host)) return nic::Verdict::kSilent;
  return nic::respond(pipeline, *qp, message);
}

}  // namespace verbatim::link
