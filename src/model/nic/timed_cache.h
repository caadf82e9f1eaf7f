#pragma once

#include "model/nic/calendar.h"
#include "model/nic/observer.h"
#include "model/nic/servers.h"
#include "model/nic/totals.h"
#include "nic/contexts/cache_core.h"

namespace verbatim::model {

/// The state in host memory of a QP, a CQ or a region.
struct alignas(16) HostContext {
  /// As in the device's Guard.
  uint32_t version = 0;
  /// Stands for the bytes, and changes when the driver writes them.
  uint32_t contents = 0;
  uint32_t fetches = 0;

  bool is_held() const { return (version & nic::Guard::kHeld) != 0; }
};

/// One that asks a cache for a context, and may be left waiting.
struct Asker : Event {
  Outcome outcome{};
  bool stale = false;
  /// The index of its HostContext. A region's translations share the region's.
  uint32_t owner = 0;
  /// Which of those translations, or zero.
  uint32_t line = 0;
  /// If it makes a fetch, what that read.
  uint32_t contents = 0;
  /// Those who have joined its fetch hang on it in a chain.
  Asker* joined = nullptr;
  Asker* last_joined = nullptr;
};

/// The device's GCCache, for one type of context, with simulated fetches.
class TimedCache {
 public:
  /// Every Asker's line is below this.
  static constexpr uint32_t kLines = 1U << 31;

  /// What an adapter's caches share.
  struct Surroundings {
    Calendar& calendar;
    Pcie& pcie;
    Server& pipeline;
  };

  TimedCache(const NicSpec& nic, ContextType type, const CacheSpec& spec, Surroundings around,
             std::vector<HostContext>& host);

  /// More HostContexts have been added.
  void grow() { shortcuts_.resize(host_.size(), kNoShortcut); }

  /// Counts a hit, if it can be told at a glance. That is never a stale one.
  bool hits_at_once(uint32_t owner, uint32_t line) {
    if (UNLIKELY(blocked_) || shortcuts_[owner] != line) return false;
    ++totals.hits;
    return true;
  }

  /// For one that did not hit at once. If it does not hit now either, it joins another's fetch, or
  /// gets a kAnswered event, or else a kFetched one, for which the caller calls fill().
  bool look_up(Asker& asker);

  /// Installs what `fetcher` has read, which answers it and those who have joined it.
  void fill(Asker& fetcher);

  /// The driver is changing this HostContext's version or contents.
  void note_change(uint32_t owner) {
    shortcuts_[owner] = kNoShortcut;
    ever_changed_ = true;
  }
  /// A Clear is about to outdate this context, so what the NIC has changed must go to the host.
  void write_back_before_clear(uint32_t owner);
  /// A Clear has ended.
  void retry_held();

  /// The share of `elapsed` for which the table of misses has been in use.
  double utilisation(Picoseconds elapsed) const { return double(slot_time_) / slots_ / elapsed; }
  void reset_totals() { totals = {}, slot_time_ = 0; }

  CacheTotals totals;

 private:
  struct Entry {
    uint64_t stamp;
    uint32_t owner;
    uint32_t contents;
  };
  static constexpr uint32_t kNoShortcut = kLines;
  static constexpr size_t kBanks = 64;

  nic::ContextId id_of(uint32_t owner, uint32_t line) const;
  nic::MissTable<Asker*>& bank_of(nic::ContextId id) { return misses_[raw(id) % kBanks]; }
  /// On a hit, notes whether what it found is stale.
  bool search(Asker& asker);
  /// False if there is no room for it.
  bool start_miss(Asker& asker);
  void evict(Entry& entry);
  void retry_queued();

  /// By owner, the line of an entry that is known to be cached, current and not stale. Most lookups
  /// need no more, and are spared the search of a set.
  std::vector<uint32_t> shortcuts_;
  /// Whether every entry that can hit has one: an owner has only one entry, and it is never stale.
  const bool shortcuts_suffice_;
  bool blocked_ = false;
  /// Until a Clear, no entry is outdated.
  bool ever_changed_ = false;
  /// Whether the NIC changes these contexts, as it does a QP's PSNs and a CQ's index.
  const bool dirtied_;
  const bool translates_;
  const MissPolicy policy_;
  const ClearProtocol protocol_;
  nic::CacheSets<Entry> sets_;
  std::vector<HostContext>& host_;
  Surroundings around_;
  const uint32_t slots_;
  uint32_t free_slots_ = slots_;
  const Pcie::Read fetch_;
  const Pcie::Write write_back_;
  const Picoseconds fill_;
  const Picoseconds miss_;
  Picoseconds slot_time_ = 0;
  /// Those who wait for room in the table, and for a Clear.
  Line<Asker> queued_;
  Line<Asker> held_;
  /// The table is in banks, by id, so that a search of it seldom meets another context's fetch.
  std::array<nic::MissTable<Asker*>, kBanks> misses_;
};

}  // namespace verbatim::model
