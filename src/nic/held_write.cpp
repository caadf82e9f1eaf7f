#include "nic/held_write.h"

namespace verbatim::nic {
namespace {

/// The use of a QP's held Write. Placing it twice does no harm, so a dead user's work is redone.
class HeldWriteUse {
 public:
  HeldWriteUse(Nic& nic, HeldWrite& held) : held_(held) {
    fabric::ProcessId user = held.user;
    const fabric::Process& other = nic.memory.processes[user];
    const bool vacant = user == fabric::ProcessId{} || other.id != user || !other.liveness.alive();
    taken_ = vacant && held.user.compare_exchange_strong(user, nic.self);
  }
  HeldWriteUse(const HeldWriteUse&) = delete;
  ~HeldWriteUse() {
    if (taken_) held_.user = {};
  }

  explicit operator bool() const { return taken_; }

 private:
  HeldWrite& held_;
  bool taken_;
};

bool is_relaxed(const Region& region) { return (region.context.access & kAccessRelaxed) != 0; }

bool may_hold(Nic& nic, const QpView& qp, const Message& message, const Piece& target) {
  const QpContext& context = qp.context;
  // An ordinary sender's next request would take the express lane, which knows nothing of this.
  // A window's key can be revoked behind our back, and an on-demand page's fault is owed a NAK.
  return target.length > 0 && message.sender.seed != 0 && context.peer == message.sender.number &&
         context.transport != Transport::kXrcReceive &&
         target.region->context.rkey == message.request.rkey &&
         target.region->context.route != Route::kOnDemand &&
         nic.memory.processes[context.owner].settling == 0;
}

/// Which bytes of a Write stay behind. Programs poll either end of a message, so the ends often go
/// ahead. An aligned word is never torn.
os::Range part_to_hold(const Piece& target, uint64_t roll) {
  constexpr uint64_t kWord = sizeof(uint64_t);
  const uint64_t second_word = kWord - target.address % kWord;
  if (target.length <= second_word) return {0, target.length};
  const uint64_t last_word = target.length - 1 - (target.address + target.length - 1) % kWord;
  const bool tail_first = roll % 4 != 0;
  const bool head_first = roll / 4 % 2 != 0 && (!tail_first || second_word < last_word);
  os::Range part{head_first ? second_word : 0, tail_first ? last_word : target.length};
  if (part.size() > HeldWrite::kRoom) {
    const uint64_t excess = os::align_up(part.size() - HeldWrite::kRoom + kWord, kWord);
    if (roll / 8 % 2 != 0) {
      part.begin = second_word + os::align_up(part.begin + excess - second_word, kWord);
    } else {
      part.end = last_word - excess;
    }
  }
  return part;
}

/// Needs the use of it.
bool empty_held(Pipeline& pipeline, const QpView& qp) {
  HeldWrite& held = qp.hostility->held;
  const RKey key = held.key;
  if (key == RKey{}) return true;
  const uint32_t depth = pipeline.pass.depth();
  const Pinned<Region> region = pipeline.region(key);
  if (region && region->context.rkey == key) {
    const Piece target = Piece::in(*region, raw(held.address), held.length);
    const Piece source = Piece::of(held.bytes(), held.length);
    // If the program has unmapped the pages, the bytes go where hardware's would: out of sight.
    copy(pipeline, {&target, 1}, {&source, 1});
  }
  pipeline.pass.release_to(depth);
  if (region.busy) return false;
  held.key = {};
  --pipeline.nic.memory.processes[qp.context.owner].held_writes;
  return true;
}

/// Needs the use of it, and that it be empty.
Fault hold(Pipeline& pipeline, const QpView& qp, const Message& message, const Piece& target,
           os::Range part) {
  Nic& nic = pipeline.nic;
  HeldWrite& held = qp.hostility->held;
  const Piece room = Piece::of(held.bytes(), part.size());
  Fault fault = copy_part(nic, {&room, 1}, 0, message.data, part.begin, part.size());
  for (const os::Range ahead : {os::Range{part.end, target.length}, os::Range{0, part.begin}}) {
    if (fault != Fault::kNone) return fault;
    fault = copy_part(nic, {&target, 1}, ahead.begin, message.data, ahead.begin, ahead.size());
  }
  if (fault != Fault::kNone) return fault;

  held.address = RemoteAddress{raw(message.request.remote) + part.begin};
  held.length = part.size();
  held.relaxed = is_relaxed(*target.region);
  held.due = os::Clock::now() + held.patience.delay();
  ++nic.memory.processes[qp.context.owner].held_writes;
  held.key = message.request.rkey;
  // Neither program may ever call another verb.
  if (!qp.block->send.watched.exchange(true)) nic.broker.watch(qp.context.number);
  return Fault::kNone;
}

}  // namespace

[[gnu::noinline]] std::optional<Fault> place_lazily(Pipeline& pipeline, const QpView& qp,
                                                    const Message& message, const Piece& target,
                                                    os::FunctionRef<void()> on_accepting) {
  HeldWrite& held = qp.hostility->held;
  const HeldWriteUse use(pipeline.nic, held);
  if (!use) return std::nullopt;
  const Dice dice(qp.context.seed, message.request);
  const bool passes = held.key != RKey{} && held.relaxed && target.length > 0 &&
                      is_relaxed(*target.region) && dice.mostly(Dice::kRelaxed);
  if (!passes && !empty_held(pipeline, qp)) return std::nullopt;
  on_accepting();
  if (passes || pipeline.notes.overtakes || !may_hold(pipeline.nic, qp, message, target) ||
      !dice.mostly(Dice::kHeld) || !held.patience.allows()) {
    return copy(pipeline, {&target, 1}, message.data);
  }
  return hold(pipeline, qp, message, target, part_to_hold(target, dice.roll(Dice::kHeldPart)));
}

[[gnu::noinline]] bool place_held(Pipeline& pipeline, const QpView& qp) {
  HeldWrite& held = qp.hostility->held;
  if (held.key == RKey{}) return true;
  const HeldWriteUse use(pipeline.nic, held);
  return use && empty_held(pipeline, qp);
}

bool place_held_if_due(Pipeline& pipeline, const QpView& qp) {
  HeldWrite& held = qp.hostility->held;
  if (held.key == RKey{}) return true;
  if (os::Clock::now() < held.due.load() || !place_held(pipeline, qp)) return false;
  held.patience.note_stall();
  return true;
}

}  // namespace verbatim::nic
