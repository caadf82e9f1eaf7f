#include "model/nic/timed_cache.h"

namespace verbatim::model {

TimedCache::TimedCache(const NicSpec& nic, ContextType type, const CacheSpec& spec,
                       Surroundings around)
    : shortcuts_suffice_(type != ContextType::kMtt && nic.clear.protocol == ClearProtocol::kHeld),
      wary_(around.watched),
      dirtied_(type == ContextType::kQpc || type == ContextType::kCqc),
      translates_(type == ContextType::kMtt),
      policy_(nic.policy),
      sets_({spec.sets, spec.ways}),
      around_(around),
      slots_(policy_ == MissPolicy::kBlocking ? 1 : spec.miss_slots),
      fetch_(around.pcie.read_of(spec.entry_bytes)),
      write_back_(around.pcie.write_of(spec.entry_bytes)),
      fill_(from_ns(spec.fill_ns)),
      miss_(from_ns(spec.miss_ns)) {}

/// A region's translations lie together in host memory, at a place that is as good as random.
nic::ContextId TimedCache::id_of(uint32_t owner, uint32_t line) const {
  if (!translates_) return nic::ContextId{owner};
  return nic::ContextId{static_cast<uint32_t>(owner * 0x9e3779b97f4a7c15 >> 32) + line};
}

bool TimedCache::search(Asker& asker) {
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

void TimedCache::wait_for(Asker& asker) {
  asker.joined = nullptr;
  if (UNLIKELY(!start_miss(asker))) queued_.push(asker);
}

bool TimedCache::start_miss(Asker& asker) {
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

void TimedCache::fill(Asker& fetcher) {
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

void TimedCache::evict(Entry& entry) {
  entry.stamp = 0;
  shortcut(entry.owner) = HostContext::kNoShortcut;
  if (!dirtied_) return;
  ++totals.write_backs;
  Trip unawaited{around_.calendar.now()};
  around_.pcie.write(unawaited, write_back_);
}

void TimedCache::write_back_before_clear(uint32_t owner) {
  const uint32_t version = host_[owner].version & ~nic::Guard::kHeld;
  if (Entry* entry = sets_.find(nic::stamp_of(id_of(owner, 0), version))) evict(*entry);
}

[[gnu::noinline, gnu::flatten]] void TimedCache::retry_queued() {
  while (!queued_.empty() && !is_blocked()) {
    Asker& asker = queued_.pop();
    if (search(asker)) {
      around_.calendar.schedule(asker, Event::Kind::kAnswered, around_.calendar.now());
    } else if (!start_miss(asker)) {
      return queued_.push_front(asker);
    }
  }
}

void TimedCache::retry_held() {
  held_.take(queued_);
  queued_.take(held_);
  retry_queued();
}

}  // namespace verbatim::model
