// The pipeline's own lookups, translations and window requests, against a driver in another
// process. Each test keeps the truth in plain variables, and readers compare what they act on.

#include "driver/regions/window_list.h"
#include "nic/protection.h"
#include "nic/queues/flush.h"
#include "nic/windows.h"
#include "races/schedule.h"
#include "unit/sparse.h"

namespace verbatim::nic::context_races {

constexpr fabric::ProcessId kOwner{1};
constexpr DomainId kPd{7};
constexpr QpNumber kQp{5};
constexpr uint32_t kWrite = IBV_ACCESS_REMOTE_WRITE;

class StubBroker : public BrokerPort {
 public:
  os::Fd fetch(fabric::ProcessId /*process*/, fabric::Handle /*handle*/) override {
    static const os::Fd file = os::create_memory_file("queues", os::kPageBytes);
    return file.duplicate();
  }
  void watch(QpNumber /*qp*/) override {}
  bool is_this_process() const override { return false; }
  void post_later(const fabric::PostEvent& /*event*/) override {}
  void start_outage(const fabric::StartOutage& /*outage*/) override {}
};

/// An owner and a peer. Two of the three readers are the peer's, so their misses can merge.
class World {
 public:
  explicit World(Schedule& schedule) : schedule_(schedule) {
    memory->keys = KeyCodec(schedule.below(UINT32_MAX));
    memory->coherence.readers_fence = true;
    owner.emplace(*memory, kOwner, broker_);
    peer.emplace(*memory, fabric::ProcessId{2}, broker_);
  }

  /// `request` is given the number of its thread, and at times an express lane if it takes one.
  template <class Request>
  void spawn_readers(int requests, Request request) {
    using Express = BasicPipeline<Service::kAny, Opcode::kWrite>;
    int thread = 0;
    for (Nic* nic : {&*peer, &*peer, &*owner}) {
      schedule_.spawn([=, this, reader = memory->coherence.add_reader(nic->self)] {
        for (int count = 0; count < requests; ++count) {
          if (schedule_.one_in(2)) {
            if constexpr (std::is_invocable_v<Request, Express&, int>) {
              Express express(*nic, *reader);
              request(express, thread);
            }
          }
          Pipeline pipeline(*nic, *reader);
          request(pipeline, thread);
        }
      });
      ++thread;
    }
  }

  void change(ContextId id, const Schedule::Task& write) {
    const Clear clear(memory->coherence, {&id, 1});
    write();
  }

  uint64_t merges() const { return memory->processes[peer->self].cache.merges; }

  Sparse<HostMemory> memory;
  std::optional<Nic> owner;
  std::optional<Nic> peer;

 private:
  Schedule& schedule_;
  StubBroker broker_;
};

/// A region's MPT gives its generation in its length, and its MTT in its location.
uint64_t location_of(uint32_t generation) { return uint64_t{generation} << 20; }

void write_region(MemoryContext& entry, RKey key, uint32_t generation) {
  entry.length = os::kPageBytes + generation;
  entry.pd = kPd;
  entry.rkey = key;
  entry.access = kWrite | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
  entry.kind = MemoryKind::kRegion;
  entry.owner = kOwner;
  os::interleave();
  entry.route = Route::kShared;
  entry.location = location_of(generation);
}

TEST(ContextRaces, NoByteLandsThroughAnOldRegistration) {
  uint64_t merges = 0, landed = 0, denied = 0;
  for_each_seed(1000, [&](Schedule& schedule) {
    World world(schedule);
    const ContextId id{kQpContexts + 1};
    // Both keys name one place, and each comes back again and again.
    const std::array keys{world.memory->keys.make(id, 1), world.memory->keys.make(id, 2)};
    RKey valid_key{};
    uint32_t current = 0;

    schedule.spawn([&] {
      for (uint32_t generation = 1; generation <= 5; ++generation) {
        const bool deregisters = current != 0 && schedule.one_in(2);
        const RKey key = current != 0 ? valid_key : keys[schedule.below(2)];
        world.change(id, [&] {
          current = 0;
          valid_key = {};
          if (deregisters) return void(world.memory->memory_context(id) = {});
          write_region(world.memory->memory_context(id), key, generation);
          current = generation;
          valid_key = key;
        });
        os::interleave();
      }
    });
    world.spawn_readers(6, [&](auto& pipeline, int /*thread*/) -> void {
      const RKey key = keys[schedule.below(2)];
      Piece piece{};
      const Verdict verdict =
          translate(pipeline, {kQp, kPd, key, RemoteAddress{0}, 8, kWrite}, piece);
      if (verdict == Verdict::kBusy) return;
      os::interleave();
      ASSERT_EQ(verdict == Verdict::kDone, key == valid_key) << "a stale context is in use";
      if (verdict != Verdict::kDone) return void(++denied);
      ++landed;
      EXPECT_EQ(piece.address, location_of(piece.region->context.length - os::kPageBytes))
          << "an MPT has another generation's MTT";
      EXPECT_EQ(piece.address, location_of(current)) << "a stale context is in use";
    });
    schedule.run();
    merges += world.merges();
  });
  expect_reached({merges, landed, denied});
}

TEST(ContextRaces, AQpIsSeenWholeAndItsErrorsAreNeverLost) {
  uint64_t merges = 0, errors = 0, reuses = 0;
  for_each_seed(1000, [&](Schedule& schedule) {
    World world(schedule);
    const ContextId id = context_of(kQp);
    const std::array numbers{kQp, make_qp_number(id, 1)};
    QpContext& stored = world.memory->qp_context(id);
    Guard& guard = world.memory->coherence.guard(id);
    QpNumber valid_number{};
    uint32_t current = 0;
    ibv_qp_state state = IBV_QPS_RESET;

    schedule.spawn([&] {
      for (uint32_t generation = 1; generation <= 5; ++generation) {
        const bool exists = valid_number != QpNumber{};
        const QpNumber number = exists ? valid_number : numbers[schedule.below(2)];
        reuses += !exists && generation > 1 ? 1 : 0;
        world.change(id, [&] {
          EXPECT_EQ(guard.live, state) << "the NIC's change of state is lost";
          valid_number = {};
          if (exists && schedule.one_in(3)) return void(stored = {});
          stored.number = number;
          stored.transport = Transport::kRc;
          stored.owner = kOwner;
          stored.peer = QpNumber{generation};
          os::interleave();
          stored.qkey = QKey{generation};
          guard.live = state = IBV_QPS_RTS;
          valid_number = number;
          current = generation;
        });
        os::interleave();
      }
    });
    world.spawn_readers(6, [&](auto& pipeline, int /*thread*/) -> void {
      const QpNumber number = numbers[schedule.below(2)];
      const Pinned<QpView> qp = pipeline.qp(number);
      if (qp.busy) return;
      os::interleave();
      ASSERT_EQ(static_cast<bool>(qp), number == valid_number) << "a stale context is in use";
      if (!qp) return;
      EXPECT_EQ(raw(qp->context.peer), current) << "a stale context is in use";
      EXPECT_EQ(raw(qp->context.qkey), current) << "a half-written context is in use";
      EXPECT_EQ(qp->state(), state) << "the NIC's change of state is lost";
      if (!schedule.one_in(3)) return;
      EXPECT_EQ(enter_error(*qp), std::exchange(state, IBV_QPS_ERR) != IBV_QPS_ERR);
      ++errors;
    });
    schedule.run();
    merges += world.merges();
  });
  expect_reached({merges, errors, reuses});
}

/// One window that is bound, with two keys in turn, to a region that its owner keeps replacing.
class WindowWorld : public World {
 public:
  static constexpr ContextId kWindow{kQpContexts + 1};
  static constexpr ContextId kRegion{kQpContexts + 2};

  WindowWorld(Schedule& schedule, MemoryKind kind) : World(schedule), kind_(kind) {
    memory->block_owners[raw(kWindow) / HostMemory::kBlockContexts] = kOwner;
    windows_.add(memory->coherence.guard(kWindow));
    change(kWindow, [&] {
      memory->memory_context(kWindow) = {.pd = kPd, .rkey = key(0), .kind = kind, .owner = kOwner};
    });
    replace_region();
  }

  RKey key(uint32_t choice) const { return memory->keys.make(kWindow, choice); }

  /// Returns false if the window holds the region.
  bool replace_region() {
    bool replaced = false;
    change(kRegion, [&] {
      if (windows_.any_bound_to(kRegion)) return;
      write_region(memory->memory_context(kRegion), region_key(), ++generation_);
      replaced = true;
    });
    return replaced;
  }

  Verdict bind(Reader& reader, RKey new_key, RKey region) {
    const uint64_t offset = last_offset_ += 8;
    WorkRequest request{
        .opcode = Opcode::kBindWindow, .rkey = new_key, .remote = RemoteAddress{offset}};
    request.binding = {key(0), region, kWrite, kind_, 8};
    const Verdict verdict = execute(reader, request);
    if (verdict == Verdict::kDone) bound_ = {new_key, offset, location_of(generation_) + offset};
    return verdict;
  }

  /// A type 1 window is unbound by a bind of no bytes.
  void unbind(Reader& reader) {
    WorkRequest request{.opcode = Opcode::kLocalInvalidate, .immediate = raw(bound_.key)};
    if (kind_ == MemoryKind::kWindowType1) {
      request.opcode = Opcode::kBindWindow;
      request.binding = {key(0), RKey{}, 0, kind_, 0};
    }
    if (execute(reader, request) == Verdict::kDone) bound_ = {};
  }

  bool send_with_invalidate(Pipeline& pipeline, RKey key) {
    const Pinned<Region> window = window_to_invalidate(pipeline, kQp, kPd, key);
    if (!window) return false;
    os::interleave();
    invalidate(pipeline.nic, *window);
    EXPECT_TRUE(bound_.key == key || bound_.key == RKey{}) << "a later binding is invalidated";
    bound_ = {};
    return true;
  }

  /// Returns whether bytes land. No two bindings have an address in common.
  bool write(Pipeline& pipeline, RKey key, QpNumber through) {
    const uint64_t address = bound_.start;
    Piece piece{};
    const Verdict verdict =
        translate(pipeline, {through, kPd, key, RemoteAddress{address}, 8, kWrite}, piece);
    if (verdict == Verdict::kBusy) return false;
    os::interleave();
    const bool allowed = key == bound_.key && address == bound_.start &&
                         (kind_ == MemoryKind::kWindowType1 || through == kQp);
    EXPECT_EQ(verdict == Verdict::kDone, allowed) << "a stale context is in use";
    if (verdict != Verdict::kDone) return false;
    EXPECT_EQ(piece.address, bound_.location) << "a window has outlived its region";
    return true;
  }

  RKey region_key() const { return memory->keys.make(kRegion, 0); }

 private:
  Verdict execute(Reader& reader, const WorkRequest& request) {
    Pipeline pipeline(*owner, reader);
    return change_window(pipeline, {.number = kQp, .pd = kPd, .owner = kOwner}, request);
  }

  struct Binding {
    RKey key;
    uint64_t start;
    uint64_t location;
  };

  MemoryKind kind_;
  driver::WindowList windows_;
  uint32_t generation_ = 0;
  uint64_t last_offset_ = 0;
  Binding bound_{};
};

void race_on_a_window(MemoryKind kind) {
  uint64_t landed = 0, refused = 0, replaced = 0, busy = 0, invalidated = 0;
  const bool type2 = kind == MemoryKind::kWindowType2;
  for_each_seed(800, [&](Schedule& schedule) {
    WindowWorld world(schedule, kind);
    schedule.spawn([&, reader = world.memory->coherence.add_reader(kOwner)] {
      for (int round = 0; round < 4; ++round) {
        const Verdict verdict = world.bind(*reader, world.key(round % 2), world.region_key());
        busy += verdict == Verdict::kBusy ? 1 : 0;
        for (uint32_t pause = schedule.below(12); pause > 0; --pause) os::interleave();
        if (!schedule.one_in(3)) world.unbind(*reader);
      }
    });
    schedule.spawn([&] {
      for (int round = 0; round < 4; ++round) ++(world.replace_region() ? replaced : refused);
    });
    // One QP's requests never overlap, so each thread stands for a QP of its own.
    world.spawn_readers(8, [&](Pipeline& pipeline, int thread) {
      const RKey key = world.key(schedule.below(2));
      if (type2 && thread == 0 && schedule.one_in(4)) {
        invalidated += world.send_with_invalidate(pipeline, key) ? 1 : 0;
      } else {
        landed += world.write(pipeline, key, QpNumber{raw(kQp) + thread}) ? 1 : 0;
      }
    });
    schedule.run();
  });
  expect_reached({landed, refused, replaced, busy});
  if (type2) expect_reached({invalidated});
}

TEST(ContextRaces, NoByteLandsThroughAnOldType1Binding) {
  race_on_a_window(MemoryKind::kWindowType1);
}

TEST(ContextRaces, NoByteLandsThroughAnOldType2Binding) {
  race_on_a_window(MemoryKind::kWindowType2);
}

TEST(ContextRaces, AWindowBoundToItselfIsAnErrorAndNotAWait) {
  Schedule schedule(0);
  WindowWorld world(schedule, MemoryKind::kWindowType2);
  Reader& reader = *world.memory->coherence.add_reader(kOwner);
  EXPECT_EQ(world.bind(reader, world.key(1), world.key(0)), Verdict::kBadWindow);
}

}  // namespace verbatim::nic::context_races
