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
