#pragma once

#include "model/nic/calendar.h"
#include "model/nic/observer.h"
#include "model/nic/servers.h"
#include "model/nic/totals.h"
#include "nic/contexts/cache_core.h"

namespace verbatim::model {

/// The state in host memory of a QP, a CQ or a region.
struct HostContext {
  /// As in the device's Guard.
  uint32_t version = 0;
  /// Stands for the bytes, and changes when the driver writes them.
  uint16_t contents = 0;
  uint16_t fetches = 0;

  bool is_held() const { return (version & nic::Guard::kHeld) != 0; }
};

/// One that asks a cache for a context, and may be left waiting.
struct Asker : Event {
  /// No line is as high.
  static constexpr uint32_t kNoLine = 1U << 31;

  Outcome outcome{};
  /// If it makes a fetch, what that read.
  uint16_t contents = 0;
  /// The index of its HostContext. A region's translations share the region's.
  uint32_t owner = 0;
  /// Those who have joined its fetch hang on it in a chain.
  Asker* joined = nullptr;
  Asker* last_joined = nullptr;
  /// Which of its owner's translations, or zero.
  uint32_t line = 0;
  bool stale = false;
};

/// What an adapter's caches share.
struct Surroundings {
  const NicSpec& nic;
  Calendar& calendar;
  Pcie& pcie;
  Server& pipeline;
};

/// The device's GCCache, for one type of context, with simulated fetches.
template <ContextType kType>
class TimedCache {
 public:
  static constexpr ContextType kHolds = kType;

  explicit TimedCache(Surroundings around) : around_(around) {}

  /// To be called again whenever they grow.
  void find_contexts_in(std::vector<HostContext>& host) {
    host_ = host.data();
    shortcuts_.resize(host.size(), Asker::kNoLine);
    if (wary_) no_shortcuts_.resize(host.size(), Asker::kNoLine);
    at_a_glance_ = (wary_ ? no_shortcuts_ : shortcuts_).data();
  }
  [[gnu::always_inline]] void prefetch(uint32_t owner) const {
    __builtin_prefetch(&shortcuts_[owner]);
    __builtin_prefetch(&host_[owner]);
  }

  /// Counts a hit, if it can be told at a glance. That is never a stale one.
  bool hits_at_once(uint32_t owner, uint32_t line) {
    if (at_a_glance_[owner] != line) return false;
    ++totals.hits;
    return true;
  }

  /// Whether one that did not hit at once may still hit.
  bool is_worth_a_search() const { return worth_a_search_; }
  /// On a hit, notes whether what it found is stale.
  bool search(Asker& asker);

  /// For one that did not hit. It joins another's fetch, or else gets an event of the `kind` that
  /// it has, for which the caller calls answer().
  void wait_for(Asker& asker) {
    asker.joined = nullptr;
    if (UNLIKELY(!start_miss(asker))) queued_.push(asker);
  }

  /// Installs whatever it has fetched. That also answers those who have joined it.
  void answer(Asker& asker) {
    if (LIKELY(asker.outcome == Outcome::kMiss)) fill(asker);
  }

  /// The driver is changing this HostContext's version or contents.
  void note_change(uint32_t owner) {
    shortcuts_[owner] = Asker::kNoLine;
    ever_changed_ = may_have_room_ = true;
  }
  /// A Clear is about to outdate this context, so what the NIC has changed must go to the host.
  void write_back_before_clear(uint32_t owner) {
    if (Entry* entry = sets_.find(present_stamp(owner, 0))) evict(*entry);
  }
  /// A Clear has ended.
  void retry_held() {
    held_.take(queued_);
    queued_.take(held_);
    retry_queued();
  }

  CacheTotals totals_so_far() const {
    CacheTotals all = totals;
    all.pipeline = Picoseconds(totals.misses) * miss_;
    all.was_full = was_full_;
    return all;
  }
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
  static constexpr bool kTranslates = kType == ContextType::kMtt;
  /// Whether the NIC changes these contexts, as it does a QP's PSNs and a CQ's index.
  static constexpr bool kDirtied = kType == ContextType::kQpc || kType == ContextType::kCqc;

  /// A region's translations lie together in host memory, at a place that is as good as random.
  static nic::ContextId id_of(uint32_t owner, uint32_t line) {
    if (!kTranslates) return nic::ContextId{owner};
    return nic::ContextId{static_cast<uint32_t>(owner * 0x9e3779b97f4a7c15 >> 32) + line};
  }
  uint64_t present_stamp(uint32_t owner, uint32_t line) const {
    return nic::stamp_of(id_of(owner, line), host_[owner].version & ~nic::Guard::kHeld);
  }
  nic::MissTable<Asker*>& bank_of(nic::ContextId id) { return misses_[raw(id) % kBanks]; }
  bool is_blocked() const { return policy_ == MissPolicy::kBlocking && free_slots_ == 0; }

  /// False if there is no room for it.
  bool start_miss(Asker& asker);
  void fill(Asker& fetcher);
  Entry& find_room(uint64_t stamp);
  Entry& evict(Entry& entry);
  void retry_queued();

  HostContext* host_ = nullptr;
  /// By owner, the line of an entry that is known to be cached, current and not stale. Most lookups
  /// need no more, and are spared the search of a set.
  std::vector<uint32_t> shortcuts_;
  /// What hits_at_once() sees: those, or none if the cache is wary.
  const uint32_t* at_a_glance_ = nullptr;
  std::vector<uint32_t> no_shortcuts_;
  const Surroundings around_;
  const CacheSpec& spec_ = around_.nic.caches[raw(kType)];
  const MissPolicy policy_ = around_.nic.policy;
  /// No lookup may hit at once, since the cache may be blocked.
  const bool wary_ = policy_ == MissPolicy::kBlocking;
  /// Whether every entry that can hit has a shortcut: an owner has only one entry, and it is never
  /// stale.
  const bool shortcuts_suffice_ =
      !kTranslates && around_.nic.clear.protocol == ClearProtocol::kHeld;
  const bool worth_a_search_ = wary_ || !shortcuts_suffice_;
  /// False while every entry is known to be in use, so that a fill can go straight to its victim.
  bool may_have_room_ = true;
  bool ever_changed_ = false;
  bool was_full_ = false;
  uint32_t never_used_ = spec_.entries();
  nic::CacheSets<Entry> sets_{{spec_.sets, spec_.ways}};
  const uint32_t slots_ = policy_ == MissPolicy::kBlocking ? 1 : spec_.miss_slots;
  uint32_t free_slots_ = slots_;
  const Pcie::Read fetch_ = around_.pcie.read_of(spec_.entry_bytes);
  const Pcie::Write write_back_ = around_.pcie.write_of(spec_.entry_bytes);
  const Picoseconds fill_ = from_ns(spec_.fill_ns);
  const Picoseconds miss_ = from_ns(spec_.miss_ns);
  Picoseconds slot_time_ = 0;
  /// Those who wait for room in the table, and for a Clear.
  Line<Asker> queued_;
  Line<Asker> held_;
  /// The table is in banks, by id, so that a search of it seldom meets another context's fetch.
  std::array<nic::MissTable<Asker*>, kBanks> misses_;
};

template <ContextType kType>
bool TimedCache<kType>::search(Asker& asker) {
  if (UNLIKELY(is_blocked())) return false;
  asker.outcome = Outcome::kHit;
  asker.stale = false;
  if (shortcuts_[asker.owner] == asker.line) {
    ++totals.hits;
    return true;
  }
  if (shortcuts_suffice_) return false;
  const HostContext& context = host_[asker.owner];
  const Entry* entry = sets_.find(nic::stamp_of(id_of(asker.owner, asker.line), context.version));
  if (entry == nullptr) return false;
  ++totals.hits;
  asker.stale = entry->contents != context.contents;
  if (!asker.stale) shortcuts_[asker.owner] = asker.line;
  return true;
}

template <ContextType kType>
bool TimedCache<kType>::start_miss(Asker& asker) {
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
  ++totals.misses;
  ++context.fetches;
  asker.outcome = Outcome::kMiss;
  asker.contents = context.contents;
  asker.last_joined = &asker;
  Trip trip{.now = around_.calendar.now(), .time = fill_};
  around_.pcie.read(trip, Traffic::kControl, fetch_);
  slot_time_ += trip.end() - trip.now;
  around_.pipeline.book(trip.now, miss_);
  around_.calendar.schedule(asker, asker.kind, trip.end());
  bank_of(id).add(stamp, &asker);
  return true;
}

template <ContextType kType>
void TimedCache<kType>::fill(Asker& fetcher) {
  const uint32_t owner = fetcher.owner;
  const uint32_t line = kTranslates ? fetcher.line : 0;
  const nic::ContextId id = id_of(owner, line);
  bank_of(id).remove(&fetcher);
  ++free_slots_;
  const uint64_t stamp = present_stamp(owner, line);
  Entry& room = UNLIKELY(may_have_room_) ? find_room(stamp) : evict(sets_.next_victim(id));
  room = {stamp, owner, fetcher.contents};

  HostContext& context = host_[owner];
  --context.fetches;
  fetcher.stale = fetcher.contents != context.contents;
  shortcuts_[owner] = UNLIKELY(context.is_held() || fetcher.stale) ? Asker::kNoLine : line;
  if (UNLIKELY(!queued_.empty())) retry_queued();
}

template <ContextType kType>
[[gnu::noinline, gnu::flatten]] auto TimedCache<kType>::find_room(uint64_t stamp) -> Entry& {
  // Without merging, another fetch of the same context may have come first.
  const bool may_be_there = policy_ == MissPolicy::kNonBlocking;
  if (Entry* same = may_be_there ? sets_.find(stamp) : nullptr) return *same;
  const auto reclaim = [&](Entry& entry) {
    if (ever_changed_ && nic::is_outdated(entry.stamp, host_[entry.owner].version)) entry.stamp = 0;
  };
  bool evicts = false;
  Entry& room = *sets_.make_room(nic::id_in(stamp), reclaim, [&](Entry& victim) {
    evict(victim);
    evicts = true;
  });
  if (!evicts && !ever_changed_ && !may_be_there) may_have_room_ = --never_used_ > 0;
  was_full_ |= evicts || !may_have_room_;
  return room;
}

template <ContextType kType>
auto TimedCache<kType>::evict(Entry& entry) -> Entry& {
  entry.stamp = 0;
  shortcuts_[entry.owner] = Asker::kNoLine;
  if (kDirtied) {
    ++totals.write_backs;
    Trip unawaited{around_.calendar.now()};
    around_.pcie.write(unawaited, write_back_);
  }
  return entry;
}

template <ContextType kType>
[[gnu::noinline, gnu::flatten]] void TimedCache<kType>::retry_queued() {
  while (!queued_.empty() && !is_blocked()) {
    Asker& asker = queued_.pop();
    if (search(asker)) {
      around_.calendar.schedule(asker, asker.kind, around_.calendar.now());
    } else if (!start_miss(asker)) {
      return queued_.push_front(asker);
    }
  }
}

}  // namespace verbatim::model
