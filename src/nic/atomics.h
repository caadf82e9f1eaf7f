#pragma once

#include "nic/protection.h"

/// Atomic operations.
///
/// At the global level they are the processor's own, on the real page: executed by the requester
/// if it can map that page, and otherwise by the owner's agent. At the HCA level the broker is the
/// adapter's atomic unit, and executes each as a read and then a write.
namespace verbatim::nic {

inline uint64_t apply_atomically(const AtomicOrder& order, std::byte* word) {
  const std::atomic_ref target(*reinterpret_cast<uint64_t*>(word));
  if (order.opcode == Opcode::kFetchAdd) return target.fetch_add(order.operand);
  if (order.opcode == Opcode::kAtomicWrite) return target.exchange(order.operand);
  uint64_t original = order.operand;
  target.compare_exchange_strong(original, order.swap);
  return original;
}

/// Checks an atomic's key and alignment, and finds its word.
template <class Lane>
Verdict locate(Lane& pipeline, QpNumber through, const AtomicOrder& order, Piece& word) {
  if (UNLIKELY(raw(order.address) % sizeof(uint64_t) != 0)) return Verdict::kInvalidRequest;
  const Verdict verdict = translate(
      pipeline,
      {through, order.pd, order.rkey, order.address, sizeof(uint64_t), access_for(order.opcode)},
      word);
  const bool aligned = verdict != Verdict::kDone || word.address % sizeof(uint64_t) == 0;
  return aligned ? verdict : Verdict::kInvalidRequest;
}

inline bool has_global_atomics(Nic& nic, const QpView& qp) {
  return nic.memory.subnet[qp.context.host].atomics == fabric::AtomicLevel::kGlobal;
}

/// An atomic that cannot be executed here is left in the QP's mailbox. `ticket` remembers it until
/// it has been answered, so that it is executed once however often it is tried.
Verdict execute_atomic(Pipeline& pipeline, const QpView& qp, const AtomicOrder& order,
                       uint32_t& ticket, uint64_t& original);

/// Executes the order in a QP's mailbox, if there is one: the agent's part, or the broker's.
void serve_mailbox(Pipeline& pipeline, const QpView& qp);

}  // namespace verbatim::nic
