#include <thread>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class Atomics : public PairTest {
 protected:
  ibv_sge result = a.memory.sge(0, 8);
};

TEST_F(Atomics, AreAdvertisedAtTheLevelAskedFor) {
  const char* options = std::getenv("TEST_RUN_OPTIONS");
  const bool hca = options != nullptr && std::strstr(options, "--atomics hca") != nullptr;
  EXPECT_EQ(limits.atomic_cap, hca ? IBV_ATOMIC_HCA : IBV_ATOMIC_GLOB);
}

TEST_F(Atomics, FetchAndAddReturnsTheOldValueAndWraps) {
  b.memory.word(8) = UINT64_MAX - 1;
  Work::fetch_add(result, b.memory.remote(8), 0x1'0000'0003).post(a.qp);
  const ibv_wc completion = await_success(a.send_cq);
  EXPECT_EQ(completion.opcode, IBV_WC_FETCH_ADD);
  EXPECT_EQ(completion.byte_len, 8);
  EXPECT_EQ(a.memory.word(), UINT64_MAX - 1);
  EXPECT_EQ(b.memory.word(8), 0x1'0000'0001);
  EXPECT_EQ(b.memory.word(16), 0);
}

TEST_F(Atomics, CompareAndSwapSwapsOnlyOnAMatch) {
  b.memory.word() = 0x1'0000'0005;
  Work::compare_swap(result, b.memory.remote(), 5, 6).post(a.qp);
  EXPECT_EQ(await_success(a.send_cq).opcode, IBV_WC_COMP_SWAP);
  EXPECT_EQ(a.memory.word(), 0x1'0000'0005);
  EXPECT_EQ(b.memory.word(), 0x1'0000'0005);
  EXPECT_EQ(a.run(Work::compare_swap(result, b.memory.remote(), 0x1'0000'0005, 6)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.memory.word(), 0x1'0000'0005);
  EXPECT_EQ(b.memory.word(), 6);
}

TEST_F(Atomics, NeedAnAlignedTargetButNotAnAlignedResult) {
  b.memory.word() = 42;
  EXPECT_EQ(a.run(Work::fetch_add(a.memory.sge(3, 8), b.memory.remote(), 0)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.memory.read(3, 8), b.memory.read(0, 8));
  EXPECT_EQ(a.run(Work::fetch_add(result, b.memory.remote(4), 1)), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(raises(IBV_EVENT_QP_REQ_ERR, b.qp));
  EXPECT_EQ(b.memory.word(), 42);
}

TEST_F(Atomics, NeedEightBytesForTheResult) {
  EXPECT_EQ(a.run(Work::fetch_add(a.memory.sge(0, 4), b.memory.remote(), 1)), IBV_WC_LOC_LEN_ERR);
}

TEST_F(Atomics, KeepTheirOrderAmongOtherRequests) {
  constexpr uint64_t kCount = 40;  // More than may be outstanding at once.
  a.memory.word(kPage) = 100;
  Work::write(a.memory.sge(kPage, 8), b.memory.remote()).unsignaled().post(a.qp);
  for (uint64_t i = 0; i < kCount; ++i) {
    Work::fetch_add(a.memory.sge(8 * i, 8), b.memory.remote(), 1).unsignaled().post(a.qp);
  }
  EXPECT_EQ(a.run(Work::read(a.memory.sge(8 * kCount, 8), b.memory.remote())), IBV_WC_SUCCESS);
  for (uint64_t i = 0; i <= kCount; ++i) EXPECT_EQ(a.memory.word(8 * i), 100 + i);
}

TEST_F(Atomics, AreSerialisedAcrossQpsAndRegions) {
  constexpr uint64_t kRounds = 1000;
  const auto add = [&] {
    const Pair own_pair(device);
    const auto own_view = own(ibv_reg_mr(pd, b.memory.data(), 8, kFullAccess));
    const Work work = Work::fetch_add(own_pair.a.memory.sge(0, 8), remote_in(own_view), 1);
    for (uint64_t round = 0; round < kRounds; ++round) {
      ASSERT_EQ(own_pair.a.run(work), IBV_WC_SUCCESS);
    }
  };
  std::jthread other(add);
  add();
  other.join();
  EXPECT_EQ(b.memory.word(), 2 * kRounds);
}

}  // namespace
}  // namespace verbatim::test
