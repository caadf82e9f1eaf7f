#pragma once

#include <optional>
#include <span>

#include "fabric/fault_rule.h"
#include "os/function_ref.h"

namespace verbatim::fabric {

/// Rules are numbered from 1, as they are added to a fabric.
enum class RuleId : uint32_t {};

/// A rule's decision to fire.
struct Firing {
  RuleId rule;
  FaultKind kind;
  bool incoming;
  int32_t code;
  os::Duration length;
};

/// A fabric's fault rules, in shared memory. The broker adds and removes them, and any process
/// counts and fires them, with no lock.
struct FaultTable {
  static constexpr uint32_t kMaxRules = 4096;
  using Selects = os::FunctionRef<bool(const FaultRule&)>;

  struct Slot {
    std::atomic<RuleId> id;  ///< Zero if the slot is free.
    FaultRule rule;
    alignas(os::kLineBytes) std::atomic<uint64_t> matched;
    std::atomic<uint64_t> fired;
  };

  std::atomic<uint32_t> extent;
  /// Set while the broker has QPs left that have not heard of a change.
  std::atomic<bool> spreading;
  uint32_t last_id;
  std::array<Slot, kMaxRules> table;

  std::span<Slot> slots() { return std::span(table).first(extent); }
  Slot* find(RuleId id);
  RuleId add(const FaultRule& rule);
  void remove(Slot& slot);

  bool any(Selects selects) {
    return std::ranges::any_of(
        slots(), [&](Slot& slot) { return slot.id != RuleId{} && selects(slot.rule); });
  }
  /// Counts one occasion for each rule that selects it. Of those that are due, the oldest fires.
  std::optional<Firing> decide(Selects selects);
};

}  // namespace verbatim::fabric
