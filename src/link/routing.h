#pragma once

#include "nic/nic.h"

/// How a QP's messages find their way through the subnet, and are counted on it.
namespace verbatim::link {

void resolve_flow(nic::HostMemory& memory, const nic::QpView& qp, const nic::Path& path,
                  uint32_t place);

/// Null if the route must be resolved first, and this is the express lane.
template <class Lane>
fabric::Flow* flow_for(Lane& pipeline, const nic::QpView& qp, const nic::Path& path,
                       bool datagram) {
  const fabric::Subnet& subnet = pipeline.nic.memory.subnet;
  const uint32_t place = datagram ? raw(path.lid) % nic::QpBlock::kDatagramFlows : 0;
  fabric::Flow& flow = qp.block->flows()[place];
  if (UNLIKELY(!flow.is_current(subnet) ||
               (datagram && !flow.leads_to(path.address(), path.header.destination)))) {
    if constexpr (Lane::kExpress) return nullptr;
    resolve_flow(pipeline.nic.memory, qp, path, place);
  }
  return &flow;
}

/// Whether a request that did not succeed has still to be counted as sent. A reliable one is
/// counted when it succeeds, and once before that if the subnet drops it.
bool was_lost(const nic::QpView& qp, const fabric::Flow& flow, nic::Verdict verdict);

}  // namespace verbatim::link
