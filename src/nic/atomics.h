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
Verdict locate(Lane& pipeline, const QpView& qp, const AtomicOrder& order, Piece& word) {
  if (UNLIKELY(raw(order.address) % sizeof(uint64_t) != 0)) return Verdict::kInvalidRequest;
  const uint32_t access =
      order.opcode == Opcode::kAtomicWrite ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
  const Verdict verdict = translate(
      pipeline, {qp.context.number, order.pd, order.rkey, order.address, sizeof(uint64_t), access},
      word);
  const bool aligned = verdict != Verdict::kDone || word.address % sizeof(uint64_t) == 0;
  return aligned ? verdict : Verdict::kInvalidRequest;
}

inline bool has_global_atomics(Nic& nic, const QpView& qp) {
  return nic.memory.subnet[qp.context.host].atomics == fabric::AtomicLevel::kGlobal;
}

/// Leaves an order in the QP's mailbox and waits a moment for the answer. `ticket` remembers the
/// order until collect() has its answer, so that it is executed once however often it is tried.
Verdict delegate(Pipeline& pipeline, const QpView& qp, const AtomicOrder& order, const Piece& word,
                 uint32_t& ticket, uint64_t& original);
Verdict collect(const QpView& qp, uint32_t& ticket, uint64_t& original);

/// Executes the order in a QP's mailbox, if there is one: the agent's part, or the broker's.
void serve_mailbox(Pipeline& pipeline, const QpView& qp);

template <class Lane>
Verdict execute_atomic(Lane& pipeline, const QpView& qp, const AtomicOrder& order, uint32_t& ticket,
                       uint64_t& original) {
  if (UNLIKELY(ticket != 0))
    return pipeline.detour([&](Pipeline&) { return collect(qp, ticket, original); });
  Piece word;
  if (const Verdict verdict = locate(pipeline, qp, order, word);
      UNLIKELY(verdict != Verdict::kDone)) {
    return verdict;
  }
  if (UNLIKELY(word.mapped == nullptr || !has_global_atomics(pipeline.nic, qp))) {
    return pipeline.detour(
        [&](Pipeline& full) { return delegate(full, qp, order, word, ticket, original); });
  }
  original = apply_atomically(order, word.mapped);
  return Verdict::kDone;
}

}  // namespace verbatim::nic
