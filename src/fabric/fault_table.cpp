#include "fabric/fault_table.h"

namespace verbatim::fabric {
namespace {

/// SplitMix64's output at a place in its sequence.
uint64_t random_at(uint64_t seed, uint64_t place) {
  uint64_t bits = seed + place * 0x9e37'79b9'7f4a'7c15;
  bits = (bits ^ bits >> 30) * 0xbf58'476d'1ce4'e5b9;
  bits = (bits ^ bits >> 27) * 0x94d0'49bb'1331'11eb;
  return bits ^ bits >> 31;
}

bool claim_firing(FaultTable::Slot& slot) {
  uint64_t fired = slot.fired;
  while (fired < slot.rule.schedule.times) {
    if (slot.fired.compare_exchange_weak(fired, fired + 1)) return true;
  }
  return false;
}

}  // namespace

bool FaultSchedule::picks(uint64_t occasion) const {
  return occasion > after && occasion <= last && (occasion - after) % every == 0 &&
         random_at(random_at(seed, 1), occasion) % kCertain < chance;
}

FaultTable::Slot* FaultTable::find(RuleId id) {
  const auto found = std::ranges::find(slots(), id, [](Slot& slot) { return slot.id.load(); });
  return found != slots().end() ? &*found : nullptr;
}

RuleId FaultTable::add(const FaultRule& rule) {
  Slot* slot = find(RuleId{});
  require(slot != nullptr || extent < kMaxRules, "a fabric holds at most 4096 fault rules", ENOSPC);
  if (slot == nullptr) slot = &table[extent++];
  slot->rule = rule;
  slot->matched = slot->fired = 0;
  return slot->id = RuleId{++last_id};
}

void FaultTable::remove(Slot& slot) {
  slot.id = {};
  while (extent > 0 && table[extent - 1].id == RuleId{}) --extent;
}

std::optional<Firing> FaultTable::decide(Selects selects) {
  Slot* chosen = nullptr;
  Firing firing{};
  for (Slot& slot : slots()) {
    const RuleId id = slot.id;
    const FaultRule& rule = slot.rule;
    // The second look at the id finds a slot that was given to another rule as we read it.
    if (id == RuleId{} || !selects(rule) || slot.id != id) continue;
    if (!rule.schedule.picks(++slot.matched) || slot.fired >= rule.schedule.times) continue;
    if (chosen != nullptr && firing.rule < id) continue;
    chosen = &slot;
    firing = {id, rule.kind, rule.incoming, rule.code, rule.length};
  }
  if (chosen == nullptr || chosen->id != firing.rule || !claim_firing(*chosen)) return std::nullopt;
  return firing;
}

}  // namespace verbatim::fabric
