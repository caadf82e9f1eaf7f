#pragma once

#include <sys/mman.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_set>
#include <vector>

#include "nic/contexts/cache_core.h"

namespace verbatim::nic {

/// The result of a lookup. With no value, the context is either absent or, for now, busy.
template <class Value>
struct Pinned {
  const Value* value = nullptr;
  bool busy = false;

  explicit operator bool() const { return value != nullptr; }
  const Value& operator*() const { return *value; }
  const Value* operator->() const { return value; }
};

/// GCCache: one process's bounded, set-associative cache of one kind of context.
///
/// A hit takes no lock and writes only the caller's own announcement. Concurrent misses on one
/// context share one fetch. Nothing tells the cache of a change: an entry counts only while its
/// stamp matches the context's version.
template <class Value>
class ContextCache {
 public:
  /// Where one version of a context was found, so that it can be pinned again with no search.
  struct Bookmark {
    const Value* value = nullptr;
    const Guard* guard = nullptr;
    ContextId id{};
    uint32_t version = 0;
    uint64_t era = 0;
  };

  /// Reads a context from host memory. Gives nothing if it is absent; throws if it must wait.
  using Fetch = std::function<std::optional<Value>(ContextId)>;

  ContextCache(Coherence& coherence, fabric::ProcessId process, CacheGeometry geometry,
               fabric::CacheCounters& counters, Fetch fetch)
      : guards_(coherence.guards.data()),
        sets_(geometry),
        coherence_(coherence),
        process_(process),
        counters_(counters),
        fetch_(std::move(fetch)) {}

  ContextCache(const ContextCache&) = delete;
  ~ContextCache() {
    for (Entry* entry : occupied_) std::destroy_at(&entry->value);
  }

  /// The value stays valid, and its context unchanged, for as long as `pass` pins it.
  /// `id` must not be zero.
  Pinned<Value> pin(Pass& pass, ContextId id) {
    if (const Value* hit = pin_if_first(pass, id); LIKELY(hit)) {
      return {hit};
    }
    return look_further({&pass.reader(), pass.depth()}, id);
  }

  /// Null unless the context is in the first way of its set, as nearly all that are cached are.
  const Value* pin_if_first(Pass& pass, ContextId id) {
    pass.announce(id);
    const uint32_t version = guards_[raw(id)].version.load(std::memory_order_acquire);
    os::interleave();
    const Entry& first = sets_.entry(id, 0);
    const bool hit = first.stamp.load(std::memory_order_acquire) == stamp_of(id, version);
    return LIKELY(hit) ? &first.value : nullptr;
  }

  /// The caller has `id` pinned. It has no value if that is not cached, or a Clear has begun.
  Bookmark bookmark(ContextId id) {
    const uint64_t era = era_;
    const uint32_t version = guards_[raw(id)].version;
    os::interleave();
    return {find(stamp_of(id, version)), &guards_[raw(id)], id, version, era};
  }

  bool pin(Pass& pass, const Bookmark& mark) const {
    pass.announce(mark.id);
    return is_current(mark);
  }

  /// False if the context has changed since, or any has been evicted. This touches no entry.
  bool is_current(const Bookmark& mark) const {
    if (UNLIKELY(mark.guard->version.load(std::memory_order_acquire) != mark.version)) return false;
    os::interleave();
    return LIKELY(era_.load(std::memory_order_acquire) == mark.era);
  }

  /// Drops the entries that are out of date, or else all, except those in use.
  void sweep(bool only_outdated) {
    const std::lock_guard lock(mutex_);
    std::vector<Entry*> chosen;
    for (Entry* entry : occupied_) {
      if (!only_outdated || outdated(*entry)) chosen.push_back(entry);
    }
    evict(chosen, nullptr);
    for (const Entry* entry : chosen) release_pages_of(*entry);
    std::erase_if(bypassed_, [](const auto& kept) {
      const auto& [reader, depth] = kept.first;
      return reader->pins[depth - 1] != kept.second.id;
    });
  }

 private:
  struct alignas(os::kLineBytes) Entry {
    std::atomic<uint64_t> stamp;  ///< The context's id and version, or zero.
    Value value;
  };
  using PinPlace = std::pair<const Reader*, uint32_t>;
  struct Bypass {
    ContextId id;
    Value value;
  };

  bool outdated(const Entry& entry) const {
    const uint64_t stamp = entry.stamp;
    return is_outdated(stamp, guards_[raw(id_in(stamp))].version);
  }

  const Value* find(uint64_t stamp) {
    const Entry* found = sets_.find(stamp);
    return found != nullptr ? &found->value : nullptr;
  }

  [[gnu::noinline]] Pinned<Value> look_further(PinPlace place, ContextId id) {
    std::atomic<uint32_t>& version = guards_[raw(id)].version;
    uint32_t seen = version;
    do {
      if ((seen & Guard::kHeld) != 0) return {nullptr, true};
      os::interleave();
    } while ((seen & Guard::kFetched) == 0 &&
             !version.compare_exchange_weak(seen, seen | Guard::kFetched));

    const uint64_t stamp = stamp_of(id, seen | Guard::kFetched);
    if (const Value* value = find(stamp)) return {value};
    return miss(place, stamp);
  }

  /// Everyone who waits here has announced the context, so a Clear waits for them all.
  Pinned<Value> miss(PinPlace place, uint64_t stamp) {
    std::unique_lock lock(mutex_);
    if (in_flight_.find(stamp) != nullptr) ++counters_.merges;
    for (os::Backoff backoff; in_flight_.find(stamp) != nullptr; lock.lock()) {
      lock.unlock();
      backoff.wait();
    }
    if (const Value* value = find(stamp)) return {value};

    std::optional<Value> fetched;
    try {
      in_flight_.add(stamp, place);
      ++counters_.fetches;
      lock.unlock();
      fetched = fetch_(id_in(stamp));
      os::interleave();
      lock.lock();
      in_flight_.remove(place);
      return {fetched ? install(place, stamp, std::move(*fetched)) : nullptr};
    } catch (const std::exception&) {
      if (!lock) lock.lock();
      in_flight_.remove(place);
      return {nullptr, true};
    }
  }

  const Value* install(PinPlace place, uint64_t stamp, Value value) {
    Entry* room = make_room(id_in(stamp), place.first);
    // With every way in use, the value is kept beside the cache for this pin alone.
    if (room == nullptr) {
      const auto kept = bypassed_.insert_or_assign(place, Bypass{id_in(stamp), std::move(value)});
      return &kept.first->second.value;
    }
    occupied_.insert(room);
    std::construct_at(&room->value, std::move(value));
    room->stamp = stamp;
    return &room->value;
  }

  Entry* make_room(ContextId id, const Reader* self) {
    // Nobody can be using an outdated entry: the Clear that outdated it waited for them.
    const auto reclaim = [&](Entry& entry) {
      if (outdated(entry)) drop(entry);
    };
    return sets_.make_room(id, reclaim, [&](Entry& victim) { evict(std::array{&victim}, self); });
  }

  /// The same handshake as Clear, among this process's threads, but it never waits.
  void evict(std::span<Entry* const> victims, const Reader* self) {
    if (victims.empty()) return;
    std::vector<uint64_t> stamps;
    stamps.reserve(victims.size());
    for (Entry* victim : victims) stamps.push_back(victim->stamp.exchange(0));
    os::interleave();
    ++era_;
    const std::span<Reader> readers = coherence_.readers();
    const auto is_ours = [&](const Reader& reader) { return reader.owner == process_; };
    const auto is_sibling = [&](const Reader& reader) {
      return is_ours(reader) && &reader != self;
    };
    if (std::any_of(readers.begin(), readers.end(), is_sibling)) coherence_.meet_readers();
    for (size_t i = 0; i < victims.size(); ++i) {
      os::interleave();
      const auto uses_it = [&](const Reader& reader) {
        return is_ours(reader) &&
               reader.pins_any([&](ContextId id) { return id == id_in(stamps[i]); });
      };
      if (std::any_of(readers.begin(), readers.end(), uses_it)) {
        victims[i]->stamp = stamps[i];
      } else {
        drop(*victims[i]);
        ++counters_.evictions;
      }
    }
  }

  void drop(Entry& entry) {
    entry.stamp = 0;
    std::destroy_at(&entry.value);
    occupied_.erase(&entry);
  }

  /// Each new peer brings new ids, so a cache that kept its empty pages would go on growing.
  void release_pages_of(const Entry& dropped) {
    const std::span<Entry> all = sets_.all();
    const uint64_t offset = (&dropped - all.data()) * sizeof(Entry);
    const os::Range pages = os::Range{offset, offset + sizeof(Entry)}.rounded_out();
    for (uint64_t page = pages.begin; page < pages.end; page += os::kPageBytes) {
      const size_t end = std::min((page + os::kPageBytes - 1) / sizeof(Entry) + 1, all.size());
      if (std::all_of(all.begin() + page / sizeof(Entry), all.begin() + end,
                      [](const Entry& entry) { return entry.stamp == 0; })) {
        os::sys(SYS_madvise, std::as_writable_bytes(all).data() + page, os::kPageBytes,
                MADV_DONTNEED);
      }
    }
  }

  Guard* guards_;
  CacheSets<Entry> sets_;
  /// Counts the attempts to evict.
  std::atomic<uint64_t> era_{0};

  Coherence& coherence_;
  fabric::ProcessId process_;
  fabric::CacheCounters& counters_;
  Fetch fetch_;

  std::mutex mutex_;
  MissTable<PinPlace> in_flight_;
  std::unordered_set<Entry*> occupied_;
  std::map<PinPlace, Bypass> bypassed_;
};

}  // namespace verbatim::nic
