// A cache small enough to evict all the time, against everything that can outdate its entries.

#include "nic/contexts/context_cache.h"
#include "races/schedule.h"
#include "unit/sparse.h"

namespace verbatim::nic::cache_races {

constexpr uint32_t kPlaces = 3;
constexpr fabric::ProcessId kProcess{1};

/// Each half holds the generation that wrote it. Zero is absent.
struct Stored {
  uint32_t mpt;
  uint32_t mtt;
};

struct Cached {
  ContextId id;
  Stored stored;
  std::shared_ptr<int> resource = std::make_shared<int>();
};

/// How often the runs reached the cases that they are meant to.
struct Reached {
  uint64_t merges = 0, evictions = 0, busy = 0, timeouts = 0, reuses = 0;
};

class World {
 public:
  World(Schedule& schedule, CacheGeometry geometry, Reached& reached)
      : schedule_(schedule),
        reached_(reached),
        cache_(*coherence_, kProcess, geometry, counters_,
               [&](ContextId id) { return fetch(id); }) {
    coherence_->readers_fence = true;
    for (uint32_t place = 1; place <= kPlaces; ++place) change({ContextId{place}}, true);
  }
  ~World() {
    reached_.merges += counters_.merges;
    reached_.evictions += counters_.evictions;
  }

  /// Pins one or two contexts, and goes on using the first while it looks up the second.
  void look_up(Reader& reader) {
    Pass pass(*coherence_, reader);
    std::vector<std::pair<const Cached*, std::weak_ptr<int>>> held;
    for (uint32_t count = 1 + schedule_.below(2); count > 0; --count) {
      const ContextId id = any_place();
      const Pinned<Cached> found = pin(pass, id);
      reached_.busy += found.busy ? 1 : 0;
      if (!found.busy) {
        EXPECT_EQ(static_cast<bool>(found), host_[raw(id)].mpt != 0) << "a stale context is in use";
      }
      if (!found) continue;
      EXPECT_EQ(found->id, id);
      held.emplace_back(found.value, found->resource);
      os::interleave();
    }
    for (const auto& [cached, resource] : held) {
      ASSERT_FALSE(resource.expired()) << "a context was evicted while in use";
      EXPECT_EQ(cached->stored.mpt, cached->stored.mtt) << "an MPT has another generation's MTT";
      EXPECT_EQ(cached->stored.mpt, host_[raw(cached->id)].mpt) << "a stale context is in use";
    }
  }

  void change(const std::vector<ContextId>& ids, bool present, os::Time deadline = os::kNever) {
    const Clear clear(*coherence_, ids, deadline);
    if (!clear) {
      ++reached_.timeouts;
      return;
    }
    for (const ContextId id : ids) {
      const uint32_t generation = present ? ++last_generation_ : 0;
      host_[raw(id)].mpt = generation;
      os::interleave();
      host_[raw(id)].mtt = generation;
    }
  }

  void change_something() {
    const os::Time soon = os::Clock::now() + std::chrono::microseconds(100);
    switch (schedule_.below(4)) {
      case 0: return change({any_place()}, false);
      case 1: return change({ContextId{1}, ContextId{2}}, true, soon);
      default: return change({any_place()}, true);
    }
  }

  /// What the broker does when an owner has gone, and what the place's next owner does.
  void reuse_place() {
    const ContextId id = any_place();
    change({id}, false);
    os::interleave();
    coherence_->guard(id).version = 0;
    os::interleave();
    change({id}, true);
    ++reached_.reuses;
  }

  void sweep() { cache_.sweep(schedule_.one_in(2)); }

  void spawn_readers(int count) {
    for (int i = 0; i < count; ++i) {
      repeat(6, [this, reader = coherence_->add_reader(kProcess)] { look_up(*reader); });
    }
  }

  void repeat(int times, const Schedule::Task& task) {
    schedule_.spawn([times, task] {
      for (int round = 0; round < times; ++round) task();
    });
  }

  Coherence& coherence() { return *coherence_; }
  const fabric::CacheCounters& counters() const { return counters_; }

  uint32_t places = kPlaces;
  bool fetches_can_fail = true;

 private:
  ContextId any_place() { return ContextId{1 + schedule_.below(places)}; }

  /// At times by the bookmark that some reader left, however long ago.
  Pinned<Cached> pin(Pass& pass, ContextId id) {
    if (const auto mark = bookmarks_[raw(id)]; mark.value != nullptr && schedule_.one_in(2)) {
      if (cache_.pin(pass, mark)) return {mark.value};
    }
    const Pinned<Cached> found = cache_.pin(pass, id);
    os::interleave();
    if (found) bookmarks_[raw(id)] = cache_.bookmark(id);
    return found;
  }

  std::optional<Cached> fetch(ContextId id) {
    os::interleave();
    const uint32_t mpt = host_[raw(id)].mpt;
    os::interleave();
    if (fetches_can_fail && schedule_.one_in(16)) throw std::bad_alloc();
    if (mpt == 0) return std::nullopt;
    return Cached{id, {mpt, host_[raw(id)].mtt}};
  }

  Schedule& schedule_;
  Reached& reached_;
  Sparse<Coherence> coherence_;
  fabric::CacheCounters counters_{};
  std::array<Stored, kPlaces + 1> host_{};
  uint32_t last_generation_ = 0;
  ContextCache<Cached> cache_;
  std::array<ContextCache<Cached>::Bookmark, kPlaces + 1> bookmarks_;
};

TEST(CacheRaces, EvictionAndTwoWritersNeverDisturbAPinnedContext) {
  Reached reached;
  for_each_seed(1500, [&](Schedule& schedule) {
    World world(schedule, {1, 1 + schedule.below(2)}, reached);
    world.spawn_readers(3);
    world.repeat(4, [&] { world.change_something(); });
    world.repeat(2, [&] { world.change_something(); });
    world.repeat(3, [&] { world.sweep(); });
    schedule.run();
  });
  expect_reached({reached.merges, reached.evictions, reached.busy, reached.timeouts});
}

TEST(CacheRaces, APlacesNextOwnerIsNeverMistakenForItsLast) {
  Reached reached;
  for_each_seed(1500, [&](Schedule& schedule) {
    World world(schedule, {2, 2}, reached);
    world.places = 1;
    world.spawn_readers(3);
    world.repeat(3, [&] { world.reuse_place(); });
    schedule.run();
  });
  expect_reached({reached.merges, reached.reuses});
}

TEST(CacheRaces, MissesOnOneContextShareOneFetchInEveryOrder) {
  Reached reached;
  for_each_seed(300, [&](Schedule& schedule) {
    World world(schedule, {1, 1}, reached);
    world.places = 1;
    world.fetches_can_fail = false;
    world.spawn_readers(4);
    schedule.run();
    EXPECT_EQ(world.counters().fetches, 1);
    EXPECT_LE(world.counters().merges, 3);
  });
  expect_reached({reached.merges});
}

}  // namespace verbatim::nic::cache_races
