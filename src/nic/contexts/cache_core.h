#pragma once

#include <algorithm>
#include <vector>

#include "nic/contexts/coherence.h"
#include "os/mapping.h"

/// The parts of GCCache that do no I/O, take no lock and read no clock. The device runs them with
/// real fetches, in context_cache.h, and the timing model with simulated ones.
namespace verbatim::nic {

struct CacheGeometry {
  uint32_t sets;  ///< A power of two.
  uint32_t ways;
};

/// An entry counts only while its stamp has the context's present version. Zero is an empty one.
constexpr uint64_t stamp_of(ContextId id, uint32_t version) {
  return uint64_t{raw(id)} << 32 | version;
}
constexpr ContextId id_in(uint64_t stamp) { return ContextId{static_cast<uint32_t>(stamp >> 32)}; }
/// A version's flags do not count: a Clear that has only begun may yet give up.
constexpr bool is_outdated(uint64_t stamp, uint32_t version) {
  return (version ^ static_cast<uint32_t>(stamp)) >= Guard::kVersionStep;
}

/// The sets and ways. An Entry has a `stamp`, and starts as zeros.
template <class Entry>
class CacheSets {
 public:
  explicit CacheSets(CacheGeometry geometry)
      : set_mask_(geometry.sets - 1),
        storage_(os::Mapping::zeros(sizeof(Entry) * geometry.sets * geometry.ways)),
        geometry_(geometry) {}

  std::span<Entry> all() { return {storage_.as<Entry>(), size_t{geometry_.sets} * geometry_.ways}; }

  /// Ways lie in planes, so a cache that is mostly empty touches only the first.
  Entry& entry(ContextId id, uint32_t way) {
    return storage_.as<Entry>()[way * geometry_.sets + (raw(id) & set_mask_)];
  }

  Entry* find(uint64_t stamp) {
    for (uint32_t way = 0; way < geometry_.ways; ++way) {
      Entry& candidate = entry(id_in(stamp), way);
      if (candidate.stamp == stamp) return &candidate;
    }
    return nullptr;
  }

  /// The sets share one turn for their victims, which makes the choice within each as good as
  /// random.
  Entry& next_victim(ContextId id) { return entry(id, next_victim_++ % geometry_.ways); }

  /// An empty way for `id`, or null if all are in use. `reclaim` empties an entry if it is
  /// outdated, and `evict` does unless it is in use.
  template <class Reclaim, class Evict>
  Entry* make_room(ContextId id, Reclaim reclaim, Evict evict) {
    for (uint32_t way = 0; way < geometry_.ways; ++way) {
      Entry& candidate = entry(id, way);
      if (candidate.stamp != 0) reclaim(candidate);
      if (candidate.stamp == 0) return &candidate;
    }
    for (uint32_t tries = 0; tries < geometry_.ways; ++tries) {
      Entry& victim = next_victim(id);
      evict(victim);
      if (victim.stamp == 0) return &victim;
    }
    return nullptr;
  }

 private:
  uint32_t set_mask_;
  os::Mapping storage_;
  CacheGeometry geometry_;
  uint32_t next_victim_ = 0;
};

/// The fetches in flight, by stamp. A miss that finds its stamp here joins that fetch.
/// `Fetcher` says who is making it.
template <class Fetcher>
class MissTable {
 public:
  size_t size() const { return misses_.size(); }

  const Fetcher* find(uint64_t stamp) const {
    const auto found = std::ranges::find(misses_, stamp, &Miss::stamp);
    return found != misses_.end() ? &found->fetcher : nullptr;
  }

  void add(uint64_t stamp, Fetcher fetcher) { misses_.push_back({stamp, fetcher}); }

  void remove(Fetcher fetcher) {
    const auto found = std::ranges::find(misses_, fetcher, &Miss::fetcher);
    if (found == misses_.end()) return;
    *found = misses_.back();
    misses_.pop_back();
  }

 private:
  struct Miss {
    uint64_t stamp;
    Fetcher fetcher;
  };

  std::vector<Miss> misses_;
};

}  // namespace verbatim::nic
