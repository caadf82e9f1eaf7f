#include "nic/atomics.h"

#include <sys/mman.h>

namespace verbatim::nic {
namespace {

constexpr std::chrono::microseconds kPatience{500};
constexpr std::chrono::microseconds kGap{200};
constexpr uint64_t kDelegationMicroseconds = 20;

uint64_t result_of(const AtomicOrder& order, uint64_t original) {
  if (order.opcode == Opcode::kFetchAdd) return original + order.operand;
  if (order.opcode == Opcode::kAtomicWrite) return order.operand;
  return original == order.operand ? order.swap : original;
}

/// Gives the processors time to come between an atomic's read and its write. Other atomics cannot,
/// since they wait for this same thread.
void leave_gap(Patience& patience) {
  if (!patience.allows()) return;
  patience.note_stall();
  const timespec gap = os::to_timespec(kGap);
  os::sys(SYS_nanosleep, &gap, nullptr);
}

Verdict read_then_write(Pipeline& pipeline, const QpView& qp, const AtomicOrder& order,
                        const Piece& word, uint64_t& original) {
  const Piece before = Piece::of(&original, sizeof original);
  if (copy(pipeline, {&before, 1}, {&word, 1}) != Fault::kNone) return Verdict::kAccessDenied;
  const uint64_t result = result_of(order, original);
  if (order.opcode == Opcode::kCompareSwap && original != order.operand) return Verdict::kDone;
  if (qp.hostility != nullptr) leave_gap(qp.hostility->atomics);
  const Piece after = Piece::of(&result, sizeof result);
  return copy(pipeline, {&word, 1}, {&after, 1}) == Fault::kNone ? Verdict::kDone
                                                                 : Verdict::kAccessDenied;
}

Verdict apply_as_owner(Pipeline& pipeline, const AtomicOrder& order, const Piece& word,
                       uint64_t& original) {
  std::byte* target = word.mapped;
  if (target == nullptr) {
    // The program may have unmapped the page, or cut the file behind it. The read finds the latter.
    const Piece probe = Piece::of(&original, sizeof original);
    if (!word.region->own || !owner_allows(pipeline.nic, word, PROT_WRITE) ||
        copy(pipeline, {&probe, 1}, {&word, 1}) != Fault::kNone) {
      return Verdict::kAccessDenied;
    }
    target = reinterpret_cast<std::byte*>(word.address);
  }
  original = apply_atomically(order, target);
  return Verdict::kDone;
}

Verdict collect(const QpView& qp, uint32_t& ticket, uint64_t& original) {
  Mailbox& mailbox = qp.block->mailbox;
  if (mailbox.stage == Mailbox::Stage::kAsked) return Verdict::kBusy;
  // A reset of the responder empties the mailbox.
  if (std::exchange(ticket, 0) != mailbox.ticket) return Verdict::kSilent;
  original = mailbox.result;
  return mailbox.verdict;
}

/// Waits only a moment for the answer.
Verdict delegate(Pipeline& pipeline, const QpView& qp, const AtomicOrder& order, const Piece& word,
                 uint32_t& ticket, uint64_t& original) {
  Nic& nic = pipeline.nic;
  Mailbox& mailbox = qp.block->mailbox;
  if (mailbox.stage != Mailbox::Stage::kAsked) {
    mailbox.ticket = ticket = nic.memory.new_serial();
    mailbox.order = order;
    mailbox.stage = Mailbox::Stage::kAsked;
  }
  if (has_global_atomics(nic, qp)) {
    charge(nic, *word.region, kDelegationMicroseconds);
    nic.ask_agent(word.region->context.owner, AgentTask::kRunAtomic, raw(qp.context.number));
  } else {
    nic.broker.watch(qp.context.number);
  }
  if (ticket == 0) return Verdict::kBusy;
  if (!nic.broker.is_this_process()) {
    os::futex_wait(mailbox.stage, Mailbox::Stage::kAsked, kPatience);
  }
  return collect(qp, ticket, original);
}

}  // namespace

Verdict execute_atomic(Pipeline& pipeline, const QpView& qp, const AtomicOrder& order,
                       uint32_t& ticket, uint64_t& original) {
  if (ticket != 0) return collect(qp, ticket, original);
  Piece word;
  const Verdict verdict = locate(pipeline, qp.context.number, order, word);
  if (verdict != Verdict::kDone) return verdict;
  if (word.mapped == nullptr || !has_global_atomics(pipeline.nic, qp)) {
    return delegate(pipeline, qp, order, word, ticket, original);
  }
  original = apply_atomically(order, word.mapped);
  return Verdict::kDone;
}

void serve_mailbox(Pipeline& pipeline, const QpView& qp) {
  Mailbox& mailbox = qp.block->mailbox;
  if (mailbox.stage != Mailbox::Stage::kAsked) return;
  Piece word;
  mailbox.verdict = qp.accepts_requests() ? locate(pipeline, qp.context.number, mailbox.order, word)
                                          : Verdict::kSilent;
  if (mailbox.verdict == Verdict::kDone) {
    mailbox.verdict = has_global_atomics(pipeline.nic, qp)
                          ? apply_as_owner(pipeline, mailbox.order, word, mailbox.result)
                          : read_then_write(pipeline, qp, mailbox.order, word, mailbox.result);
  }
  mailbox.stage = Mailbox::Stage::kAnswered;
  os::futex_wake(mailbox.stage);
}

}  // namespace verbatim::nic
