#include "link/routing.h"

namespace verbatim::link {

[[gnu::noinline, gnu::cold]] void resolve_flow(nic::HostMemory& memory, const nic::QpView& qp,
                                               const nic::Path& path, uint32_t place) {
  const nic::QpContext& context = qp.context;
  qp.block->send.flows_in_use |= uint64_t{1} << place;
  fabric::Flow& flow = qp.block->flows()[place];
  memory.fold(flow, context.owner);
  flow.resolve(memory.subnet, {context.host, context.pkey_index, context.transport}, path.address(),
               path.header.destination);
}

[[gnu::noinline]] bool was_lost(const nic::QpView& qp, const fabric::Flow& flow,
                                nic::Verdict verdict) {
  if (verdict == nic::Verdict::kBusy || is_local_error(verdict)) return false;
  return !is_reliable(qp.context.transport) ||
         (flow.reach().host == fabric::kNoHost && qp.block->send.waiting_for != verdict);
}

}  // namespace verbatim::link
