#include "link/direct.h"

namespace verbatim::link {

using nic::Verdict;

[[gnu::noinline]] nic::Response deliver_to_group(nic::Pipeline& pipeline,
                                                 const nic::Message& message) {
  const nic::QpContext& sender = message.sender;
  if (sender.transport != Transport::kUd || message.request.target != kMulticastQp) {
    return Verdict::kSilent;
  }
  const auto find_group = [&] {
    return pipeline.nic.memory.subnet.find_group(message.path.header.destination, message.path.lid);
  };
  const fabric::Group* group = find_group();
  const uint32_t depth = pipeline.pass.depth();
  // The ticket is the next member, so an attempt that had to stop serves nobody twice.
  for (uint32_t& next = message.ticket; group != nullptr && next < group->members.size(); ++next) {
    const QpNumber member = group->members[next];
    if (member == QpNumber{} || (member == sender.number && sender.blocks_own_multicast)) continue;
    pipeline.pass.release_to(depth);
    const nic::Pinned<nic::QpView> qp = pipeline.qp(member);
    if (qp.busy) return Verdict::kBusy;
    // Detaching ends with a Clear, so membership seen under the pin is final.
    if (!qp || !qp->liveness->alive() || group->members[next] != member || find_group() != group) {
      continue;
    }
    const Verdict verdict = nic::respond(pipeline, *qp, message).verdict;
    if (verdict == Verdict::kBusy || is_local_error(verdict)) return verdict;
  }
  message.ticket = 0;
  return Verdict::kDone;
}

}  // namespace verbatim::link
