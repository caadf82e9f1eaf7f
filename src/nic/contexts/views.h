#pragma once

#include <memory>

#include "nic/contexts/host_memory.h"
#include "nic/contexts/qp_block.h"
#include "nic/queues/completion_ring.h"
#include "nic/queues/receive_ring.h"

/// Contexts as the cache holds them: with their offsets resolved in this process's address space.
namespace verbatim::nic {

inline ibv_qp_state state_of(const Guard& qp) {
  return static_cast<ibv_qp_state>(qp.live.load(std::memory_order_acquire));
}
constexpr bool accepts_requests(ibv_qp_state state) {
  return state >= IBV_QPS_RTR && state < IBV_QPS_ERR;
}

struct QpView {
  Guard* guard;
  const fabric::Liveness* liveness;
  QpBlock* block;
  /// Whether its requests may take the express lane.
  bool express;
  /// Whether any fault rule looks at them.
  bool faulted;
  /// Whether any capture may want them.
  bool captured;
  /// Whether its sends and its receives complete in the same CQ.
  bool one_cq;
  ReceiveRing::Takers takers;
  QpContext context;
  CompletionRing send_cq;
  CompletionRing receive_cq;
  ReceiveRing receives;
  SendRing sends;
  /// Null unless it is on the least forgiving NIC.
  Hostility* hostility;
  /// Null unless it is connected to another machine.
  std::byte* wire;
  std::array<std::shared_ptr<std::byte>, 6> mappings;

  ContextId id() const { return context_of(context.number); }
  ibv_qp_state state() const { return state_of(*guard); }
  bool accepts_requests() const { return nic::accepts_requests(state()); }
};

/// A memory region or window.
struct Region {
  /// The first byte, or null if only the kernel can reach it.
  std::byte* bytes;
  MemoryContext context;
  Guard* guard;
  int memory_fd;
  bool own;  ///< Whether it is this process's memory.
  std::shared_ptr<const void> resource;
};

}  // namespace verbatim::nic
