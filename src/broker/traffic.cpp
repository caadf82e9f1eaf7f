#include "broker/traffic.h"

namespace verbatim::broker {

void collect_traffic(nic::Nic& nic, nic::Reader& reader, fabric::ProcessId process) {
  nic::HostMemory& memory = nic.memory;
  memory.for_each_qp_place(process, [&](nic::ContextId id) {
    // A QP that is being changed is left for the next time.
    const nic::Guard& guard = memory.coherence.guard(id);
    if (guard.version == 0 || guard.live < IBV_QPS_RTS) return;
    nic::Pipeline pipeline(nic, reader);
    if (const nic::Pinned<nic::QpView> qp = nic.qps.pin(pipeline.pass, id)) {
      qp->block->for_each_flow([&](fabric::Flow& flow) { flow.fold(memory.subnet); });
    }
  });
}

}  // namespace verbatim::broker
