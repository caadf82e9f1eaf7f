#pragma once

#include "model/nic/calendar.h"
#include "model/nic/observer.h"
#include "model/nic/servers.h"
#include "model/nic/totals.h"
#include "nic/contexts/cache_core.h"

namespace verbatim::model {

/// The state in host memory of a QP, a CQ or a region.
struct alignas(16) HostContext {
  /// No Asker's line is as high.
  static constexpr uint32_t kNoShortcut = 1U << 31;

  /// As in the device's Guard.
  uint32_t version = 0;
  /// Stands for the bytes, and changes when the driver writes them.
  uint16_t contents = 0;
  uint16_t fetches = 0;
  /// The line of an entry that is known to be cached, current and not stale, in its own cache and
  /// in the MTT. Most lookups need no more, and are spared the search of a set.
  std::array<uint32_t, 2> shortcuts{kNoShortcut, kNoShortcut};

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
  /// What an adapter's caches share.
  struct Surroundings {
    Calendar& calendar;
    Pcie& pcie;
    Server& pipeline;
    /// Somebody is to be told of each lookup, so none may hit at once.
    bool watched;
  };

  TimedCache(const NicSpec& nic, ContextType type, const CacheSpec& spec, Surroundings around);

  /// To be called again whenever they move.
  void find_contexts_at(HostContext* host) { host_ = host; }

  /// Counts a hit, if it can be told at a glance. That is never a stale one.
  bool hits_at_once(ContextType type, uint32_t owner, uint32_t line) {
    if (UNLIKELY(wary_) || host_[owner].shortcuts[type == ContextType::kMtt] != line) return false;
    ++totals.hits;
    return true;
  }

  /// Whether one that did not hit at once may still hit.
  bool is_worth_a_search() const { return around_.watched || !shortcuts_suffice_; }
  /// On a hit, notes whether what it found is stale.
  bool search(Asker& asker);

  /// For one that did not hit. It joins another's fetch, or gets a kAnswered event, or else a
  /// kFetched one, for which the caller calls fill().
  void wait_for(Asker& asker);

  /// Installs what `fetcher` has read, which answers it and those who have joined it.
  void fill(Asker& fetcher);

  /// The driver is changing this HostContext's version or contents.
  void note_change(uint32_t owner) {
    shortcut(owner) = HostContext::kNoShortcut;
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
  static constexpr size_t kBanks = 128;

  uint32_t& shortcut(uint32_t owner) { return host_[owner].shortcuts[translates_ ? 1 : 0]; }
  nic::ContextId id_of(uint32_t owner, uint32_t line) const;
  nic::MissTable<Asker*>& bank_of(nic::ContextId id) { return misses_[raw(id) % kBanks]; }
  bool is_blocked() const { return free_slots_ == 0 && policy_ == MissPolicy::kBlocking; }
  /// False if there is no room for it.
  bool start_miss(Asker& asker);
  void evict(Entry& entry);
  void retry_queued();

  HostContext* host_ = nullptr;
  /// Whether every entry that can hit has a shortcut: an owner has only one entry, and it is never
  /// stale.
  const bool shortcuts_suffice_;
  /// It is watched or blocked.
  bool wary_;
  /// Until a Clear, no entry is outdated.
  bool ever_changed_ = false;
  /// Whether the NIC changes these contexts, as it does a QP's PSNs and a CQ's index.
  const bool dirtied_;
  const bool translates_;
  const MissPolicy policy_;
  nic::CacheSets<Entry> sets_;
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

// The way of a miss is here so that the pipeline can have it in line.

/// A region's translations lie together in host memory, at a place that is as good as random.
inline nic::ContextId TimedCache::id_of(uint32_t owner, uint32_t line) const {
  if (!translates_) return nic::ContextId{owner};
  return nic::ContextId{static_cast<uint32_t>(owner * 0x9e3779b97f4a7c15 >> 32) + line};
}

inline bool TimedCache::search(Asker& asker) {
  if (is_blocked()) return false;
  asker.outcome = Outcome::kHit;
  asker.stale = false;
  if (shortcut(asker.owner) == asker.line) {
    ++totals.hits;
    return true;
  }
  if (shortcuts_suffice_) return false;
  const HostContext& context = host_[asker.owner];
  const Entry* entry = sets_.find(nic::stamp_of(id_of(asker.owner, asker.line), context.version));
  if (entry == nullptr) return false;
  ++totals.hits;
  asker.stale = entry->contents != context.contents;
  if (!asker.stale) shortcut(asker.owner) = asker.line;
  return true;
}

inline void TimedCache::wait_for(Asker& asker) {
  asker.joined = nullptr;
  if (UNLIKELY(!start_miss(asker))) queued_.push(asker);
}

inline bool TimedCache::start_miss(Asker& asker) {
  HostContext& context = host_[asker.owner];
  if (UNLIKELY(context.is_held())) {
    held_.push(asker);
    return true;
  }
  // The table knows a fetch by its owner and not by the version. A held Clear waits for it to end,
  // and a plain one does not look there, so that a fetch from before it can still be joined.
  const nic::ContextId id = id_of(asker.owner, asker.line);
  const uint64_t stamp = nic::stamp_of(id, asker.owner);
  if (context.fetches > 0 && policy_ == MissPolicy::kGcCache) {
    if (Asker* const* fetcher = bank_of(id).find(stamp)) {
      ++totals.merges;
      asker.outcome = Outcome::kMerge;
      std::exchange((*fetcher)->last_joined, &asker)->joined = &asker;
      return true;
    }
  }
  if (UNLIKELY(free_slots_ == 0)) return false;

  --free_slots_;
  if (UNLIKELY(is_blocked())) wary_ = true;
  ++totals.misses;
  ++context.fetches;
  asker.outcome = Outcome::kMiss;
  asker.contents = context.contents;
  asker.last_joined = &asker;
  bank_of(id).add(stamp, &asker);
  Trip trip{.now = around_.calendar.now(), .time = fill_};
  around_.pcie.read(trip, Traffic::kControl, fetch_);
  slot_time_ += trip.end() - trip.now;
  around_.pipeline.book(trip.now, miss_);
  totals.pipeline += miss_;
  around_.calendar.schedule(asker, Event::Kind::kFetched, trip.end());
  return true;
}

inline void TimedCache::fill(Asker& fetcher) {
  const nic::ContextId id = id_of(fetcher.owner, fetcher.line);
  bank_of(id).remove(&fetcher);
  ++free_slots_;
  wary_ = around_.watched;
  HostContext& context = host_[fetcher.owner];
  --context.fetches;
  fetcher.stale = fetcher.contents != context.contents;

  const uint64_t stamp = nic::stamp_of(id, context.version & ~nic::Guard::kHeld);
  const auto reclaim = [&](Entry& entry) {
    if (nic::is_outdated(entry.stamp, host_[entry.owner].version)) entry.stamp = 0;
  };
  const auto make_room = [&](auto how) {
    return sets_.make_room(id, how, [&](Entry& victim) { evict(victim); });
  };
  // Without merging, another fetch of the same context may have come first.
  Entry* room = policy_ == MissPolicy::kNonBlocking ? sets_.find(stamp) : nullptr;
  if (room == nullptr) room = ever_changed_ ? make_room(reclaim) : make_room([](Entry&) {});
  *room = {stamp, fetcher.owner, fetcher.contents};
  shortcut(fetcher.owner) =
      context.is_held() || fetcher.stale ? HostContext::kNoShortcut : fetcher.line;
  if (UNLIKELY(!queued_.empty())) retry_queued();
}

inline void TimedCache::evict(Entry& entry) {
  entry.stamp = 0;
  shortcut(entry.owner) = HostContext::kNoShortcut;
  if (!dirtied_) return;
  ++totals.write_backs;
  Trip unawaited{around_.calendar.now()};
  around_.pcie.write(unawaited, write_back_);
}

}  // namespace verbatim::model
