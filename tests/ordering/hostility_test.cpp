// What the least forgiving NIC does beyond the litmus tests, and what keeps it legal.

#include <sys/mman.h>

#include <bitset>
#include <random>
#include <thread>

#include "support/rounds.h"
#include "support/seed.h"
#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

using Hostility = DeviceTest;

constexpr uint32_t kLength = 1000;

/// The NIC's choices vary, so this repeats a trial until it has met the case that it is about.
void until_met(int times, const std::function<bool()>& trial) {
  for (int tries = 0; times > 0 && !testing::Test::HasFailure(); ++tries) {
    ASSERT_LT(tries, 1000) << "the case never came up";
    if (trial()) --times;
  }
}

bool holds_pattern(const Pages& memory) { return memory.read(0, kLength) == pattern(kLength); }

void complete_a_write(const Endpoint& from, Remote to) {
  from.memory.write(0, pattern(kLength));
  ASSERT_EQ(from.run(Work::write(from.memory.sge(0, kLength), to)), IBV_WC_SUCCESS);
}

TEST_F(Hostility, ProgressNeedsNoVerb) {
  until_met(4, [&] {
    const Pair pair(device);
    pair.a.memory.write(0, pattern(kLength));
    Work::write(pair.a.memory.sge(0, kLength), pair.b.memory.remote()).unsignaled().post(pair.a.qp);
    const bool late = is_untouched(pair.b.memory);
    EXPECT_TRUE(eventually([&] { return holds_pattern(pair.b.memory); }));
    return late;
  });
}

TEST_F(Hostility, AChangeOfRegionOrQpPlacesWhatIsHeldAndIsFinal) {
  const std::vector<std::function<void(Endpoint&)>> changes = {
      [](Endpoint& end) { end.memory.mr.reset(); },
      [](Endpoint& end) {
        must(ibv_rereg_mr(end.memory.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0));
      },
      [](Endpoint& end) { must(try_move(end.qp, IBV_QPS_ERR)); },
      [](Endpoint& end) { must(try_move(end.qp, IBV_QPS_RESET)); },
      [](Endpoint& end) { end.qp.reset(); }};
  for (const auto& change : changes) {
    until_met(2, [&] {
      Pair pair(device);
      complete_a_write(pair.a, pair.b.memory.remote());
      const bool held = !holds_pattern(pair.b.memory);
      change(pair.b);
      EXPECT_TRUE(holds_pattern(pair.b.memory));
      pair.b.memory.write(0, Bytes(kLength));
      std::this_thread::sleep_for(std::chrono::milliseconds(25));
      EXPECT_TRUE(is_untouched(pair.b.memory));
      return held;
    });
  }
}

TEST_F(Hostility, ACompletedWriteOutlivesItsRequester) {
  for (const bool kills : {true, false}) {
    int seed = 0;
    until_met(2, [&] {
      const Endpoint end(device);
      Peer peer = spawn_with_seed(++seed, [](const Channel& test) {
        const Device own_device;
        const Endpoint own_end(own_device);
        complete_a_write(own_end, test.connect(own_end));
        test.meet();
        test.meet();
      });
      peer.connect(end);
      peer.meet();
      const bool held = !holds_pattern(end.memory);
      kills ? peer.kill() : peer.stop();
      EXPECT_TRUE(eventually([&] { return holds_pattern(end.memory); }));
      if (!kills) peer.kill();
      return held;
    });
  }
}

TEST_F(Hostility, ARequestIsCarriedOutThoughItsProcessExitsAtOnce) {
  for (int seed = 0; seed < 4; ++seed) {
    const Endpoint end(device);
    Peer peer = spawn_with_seed(seed, [](const Channel& test) {
      const Device own_device;
      const Endpoint own_end(own_device);
      own_end.memory.write(0, pattern(kLength));
      Work::write(own_end.memory.sge(0, kLength), test.connect(own_end)).post(own_end.qp);
      std::exit(EXIT_SUCCESS);
    });
    peer.connect(end);
    EXPECT_EQ(peer.wait(), 0);
    EXPECT_TRUE(eventually([&] { return holds_pattern(end.memory); }));
  }
}

/// A correct program. In turn, each side overwrites a range with a few Writes and publishes them in
/// some way, and the other checks what it has.
void trade_writes(const Device& device, const Channel& channel, int side) {
  constexpr uint32_t kArea = 200'000;
  constexpr size_t kSignal = kArea;
  constexpr size_t kSources = kSignal + 64;
  const Endpoint end(device, {.bytes = kSources + kArea});
  const Remote peer = channel.connect(end);
  end.memory.write(kSources, pattern(kArea));
  const Bytes sources = pattern(kArea);
  Bytes expected(kArea);
  std::mt19937 random(1);
  for (int round = 0; round < rounds(400, 20'000); ++round) {
    const bool writes = round % 2 == side;
    const uint64_t signals = end.memory.word(kSignal);
    const uint32_t way = random() % 4;
    if (!writes && way < 2) post_receive(end.qp, end.memory.sge(0, 0));
    channel.meet();
    for (uint32_t count = 1 + random() % 3; count > 0; --count) {
      const uint32_t length = random() % (random() % 4 == 0 ? kArea : 100);
      const uint32_t from = random() % (kArea - length);
      const uint32_t to = random() % std::min(kArea - length, 300U);
      const uint32_t cut = random() % (length + 1);
      if (!writes) {
        std::copy_n(&sources[from], length, &expected[to]);
        continue;
      }
      Work(IBV_WR_RDMA_WRITE,
           {end.memory.sge(kSources + from, cut),
            end.memory.sge(kSources + from + cut, length - cut)},
           peer + to)
          .unsignaled()
          .post(end.qp);
    }
    if (writes) {
      const std::array ways = {Work(IBV_WR_SEND), Work(IBV_WR_RDMA_WRITE_WITH_IMM),
                               Work::fetch_add(end.memory.sge(kSignal + 8, 8), peer + kSignal, 1),
                               Work(IBV_WR_RDMA_READ)};
      ASSERT_EQ(end.run(ways[way]), IBV_WC_SUCCESS);
    }
    if (way == 3) channel.meet();
    if (writes) continue;
    if (way < 2) await_success(end.receive_cq);
    if (way == 2) {
      ASSERT_TRUE(eventually([&] { return end.memory.word(kSignal) != signals; }));
    }
    ASSERT_TRUE(end.memory.read(0, kArea) == expected) << "in round " << round;
  }
  channel.meet();
}

TEST_F(Hostility, PublishedWritesAreWholeAndInOrderWithEitherKindOfPeer) {
  for (const std::optional<int> seed : {std::optional(7), std::optional<int>()}) {
    const Peer peer = spawn_with_seed(seed, [](const Channel& test) { trade_writes({}, test, 1); });
    trade_writes(device, peer, 0);
  }
}

TEST_F(Hostility, AReadIsAnsweredThoughARequestThatPassedItIsRefused) {
  until_met(4, [&] {
    const Pair pair(device);
    const auto& [a, b] = pair;
    a.memory.word(8) = 1;
    Work::read(a.memory.sge(0, 8), b.memory.remote()).id(1).post(a.qp);
    Work::write(a.memory.sge(8, 8), b.memory.remote()).id(2).post(a.qp);
    Work::write(a.memory.sge(8, 8), {b.memory.address(), 0}).id(3).post(a.qp);
    Work::write(a.memory.sge(8, 8), b.memory.remote(8)).id(4).post(a.qp);
    EXPECT_TRUE(completes(a.send_cq, 1));
    EXPECT_TRUE(completes(a.send_cq, 2));
    EXPECT_TRUE(completes(a.send_cq, 3, IBV_WC_REM_ACCESS_ERR));
    EXPECT_TRUE(completes(a.send_cq, 4, IBV_WC_WR_FLUSH_ERR));
    EXPECT_TRUE(raises(IBV_EVENT_QP_ACCESS_ERR, b.qp));
    EXPECT_EQ(b.memory.word(), 1);
    EXPECT_EQ(b.memory.word(8), 0);
    return a.memory.word() == 1;
  });
}

TEST_F(Hostility, AnAtomicThatPassesAReadRunsOnce) {
  until_met(4, [&] {
    const Pair pair(device);
    const auto& [a, b] = pair;
    Work::read(a.memory.sge(0, 8), b.memory.remote()).id(1).post(a.qp);
    Work::fetch_add(a.memory.sge(8, 8), b.memory.remote(), 1).id(2).post(a.qp);
    EXPECT_TRUE(completes(a.send_cq, 1));
    EXPECT_TRUE(completes(a.send_cq, 2));
    EXPECT_EQ(a.memory.word(8), 0);
    EXPECT_EQ(b.memory.word(), 1);
    return a.memory.word() == 1;
  });
}

TEST_F(Hostility, BeingLateHidesNoMissingReceive) {
  // So many in a row are no luck. The broker spoils a run if it is at work on the queue.
  int in_a_row = 0;
  until_met(1, [&] {
    const Pair pair(device, {}, [](ibv_qp_attr& attributes) { attributes.rnr_retry = 0; });
    must(try_receive(pair.b.qp, {}));
    Work(IBV_WR_SEND).id(1).post(pair.a.qp);
    Work(IBV_WR_SEND).id(2).post(pair.a.qp);
    must(try_receive(pair.b.qp, {}));
    EXPECT_TRUE(completes(pair.a.send_cq, 1));
    in_a_row = completes(pair.a.send_cq, 2, IBV_WC_RNR_RETRY_EXC_ERR) ? in_a_row + 1 : 0;
    return in_a_row == 12;
  });
}

TEST_F(Hostility, ASendThatPassesAReadCompletesAfterItInASharedCq) {
  until_met(4, [&] {
    const Pair pair(device, {.one_cq = true});
    const auto& [a, b] = pair;
    b.memory.word() = 1;
    post_receive(b.qp, b.memory.sge(8, 8));
    Work::read(a.memory.sge(0, 8), b.memory.remote()).id(1).post(a.qp);
    Work::send(a.memory.sge(0, 8)).id(2).post(a.qp);
    EXPECT_TRUE(completes(a.send_cq, 1));
    EXPECT_TRUE(completes(a.send_cq, 2));
    await_success(b.send_cq);
    // It passed if it took the Read's buffer as that was before.
    return b.memory.word(8) == 0;
  });
}

TEST_F(Hostility, QueuesAreExactlyAsLargeAsAsked) {
  const Pair pair(device, {.cap = {5, 3, 1, 1, 0}, .cq_entries = 6});
  const auto& [a, b] = pair;
  EXPECT_EQ(a.send_cq->cqe, 6);
  EXPECT_EQ(Work::write(a.memory.sge(0, 1), b.memory.remote()).with(IBV_SEND_INLINE).try_post(a.qp),
            EINVAL);
  for (int i = 0; i < 3; ++i) must(try_receive(b.qp, {}));
  EXPECT_EQ(try_receive(b.qp, {}), ENOMEM);
  for (int i = 0; i < 5; ++i) Work(IBV_WR_RDMA_WRITE).post(a.qp);
  EXPECT_EQ(Work(IBV_WR_RDMA_WRITE).try_post(a.qp), ENOMEM);

  const Pair roomy(device, {.cq_entries = 5});
  for (int i = 0; i < 6; ++i) Work(IBV_WR_RDMA_WRITE).post(roomy.a.qp);
  EXPECT_TRUE(raises(IBV_EVENT_CQ_ERR, roomy.a.send_cq));
  EXPECT_TRUE(raises(IBV_EVENT_QP_FATAL, roomy.a.qp));
}

TEST_F(Hostility, UndefinedCompletionFieldsArePoisoned) {
  const Pair pair(device);
  const auto& [a, b] = pair;
  post_receive(b.qp, b.memory.sge(0, 8));
  post_receive(b.qp, b.memory.sge(0, 8), 7);
  Work::send(a.memory.sge(0, 8)).post(a.qp);
  EXPECT_GT(await_success(a.send_cq).byte_len, 8);
  const ibv_wc received = await_success(b.receive_cq);
  EXPECT_EQ(received.byte_len, 8);
  EXPECT_NE(received.imm_data, 0);

  must(try_move(b.qp, IBV_QPS_ERR));
  const ibv_wc flushed = await_completion(b.receive_cq);
  EXPECT_EQ(std::tuple(flushed.wr_id, flushed.status, flushed.qp_num),
            std::tuple(7, IBV_WC_WR_FLUSH_ERR, b.qp->qp_num));
  EXPECT_NE(flushed.opcode, IBV_WC_RECV);
  EXPECT_GT(flushed.byte_len, 8);
  EXPECT_NE(flushed.wc_flags, 0);
}

TEST_F(Hostility, AStaleRegistrationKeepsItsOldPages) {
  if (std::string_view(std::getenv("VERBATIM_MEMORY")) == "kernel") {
    GTEST_SKIP() << "the kernel route follows the program's mappings";
  }
  const Pair pair(device);
  const Region stale(pd);
  stale.word() = 1;
  ASSERT_EQ(mmap(stale.data(), kPage, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            stale.data());
  stale.word() = 2;
  EXPECT_EQ(pair.a.run(Work::read(pair.a.memory.sge(0, 8), stale.remote())), IBV_WC_SUCCESS);
  EXPECT_EQ(pair.a.memory.word(), 1);
}

/// For a few QPs, which words of a completed Write are there. A timer can only add to them.
using Footprint = std::bitset<48>;

Footprint footprint_with(int seed) {
  const Peer peer = spawn_with_seed(seed, [](const Channel& test) {
    const Device device;
    Footprint footprint;
    for (size_t bit = 0; bit < footprint.size();) {
      const Pair pair(device);
      pair.a.memory.write(0, pattern(24));
      must(pair.a.run(Work::write(pair.a.memory.sge(0, 24), pair.b.memory.remote())));
      for (const size_t offset : {0, 8, 16}) footprint[bit++] = pair.b.memory.word(offset) != 0;
    }
    test.send(footprint);
  });
  return peer.receive<Footprint>();
}

TEST_F(Hostility, ASeedFixesTheChoices) {
  until_met(1, [] {
    const Footprint first = footprint_with(1);
    return first == footprint_with(1) && first != footprint_with(2) && !first.all();
  });
}

}  // namespace
}  // namespace verbatim::test
