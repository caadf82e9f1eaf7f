#include "broker/traffic.h"

namespace verbatim::broker {

void collect_traffic(nic::Nic& nic, nic::Reader& reader, fabric::ProcessId process) {
  constexpr uint32_t kBlockContexts = nic::HostMemory::kBlockContexts;
  nic::HostMemory& memory = nic.memory;
  for (uint32_t block = 0; block < nic::kQpContexts / kBlockContexts; ++block) {
    const fabric::ProcessId owner = memory.block_owners[block];
    if (owner == fabric::ProcessId{} || (process != fabric::ProcessId{} && owner != process)) {
      continue;
    }
    for (uint32_t index = block * kBlockContexts; index < (block + 1) * kBlockContexts; ++index) {
      const nic::ContextId id{index};
      // A QP that is being changed is left for the next time.
      const nic::Guard& guard = memory.coherence.guard(id);
      if (index == 0 || guard.version == 0 || guard.live < IBV_QPS_RTS) continue;
      nic::Pipeline pipeline(nic, reader);
      if (const nic::Pinned<nic::QpView> qp = nic.qps.pin(pipeline.pass, id)) {
        qp->block->for_each_flow([&](fabric::Flow& flow) { flow.fold(memory.subnet); });
      }
    }
  }
}

}  // namespace verbatim::broker
