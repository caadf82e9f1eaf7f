#include <array>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class Posting : public PairTest {
 protected:
  static constexpr uint32_t kDepth = 8;

  Posting() : PairTest({.cap = {kDepth, kDepth, 2, 2, 0}}) {}

  Work write() const { return Work::write(a.memory.sge(0, 8), b.memory.remote()); }
};

TEST_F(Posting, ASendSlotIsFreedByPollingItsCompletion) {
  for (uint32_t i = 0; i < kDepth; ++i) write().post(a.qp);
  EXPECT_EQ(write().try_post(a.qp), ENOMEM);
  await_success(a.send_cq);
  EXPECT_EQ(write().try_post(a.qp), 0);
  EXPECT_EQ(write().try_post(a.qp), ENOMEM);
}

TEST_F(Posting, AnUnsignaledSlotIsFreedByPollingALaterCompletion) {
  for (uint32_t i = 0; i < kDepth; ++i) (i == 2 ? write() : write().unsignaled()).post(a.qp);
  EXPECT_EQ(write().try_post(a.qp), ENOMEM);
  await_success(a.send_cq);
  for (int i = 0; i < 3; ++i) write().unsignaled().post(a.qp);
  EXPECT_TRUE(stays_empty(a.send_cq));
  EXPECT_EQ(write().try_post(a.qp), ENOMEM);
}

TEST_F(Posting, AReceiveSlotIsFreedByPollingItsCompletion) {
  for (uint32_t i = 0; i < kDepth; ++i) must(try_receive(b.qp, {}));
  EXPECT_EQ(a.run(Work(IBV_WR_SEND)), IBV_WC_SUCCESS);
  EXPECT_EQ(try_receive(b.qp, {}), ENOMEM);
  await_success(b.receive_cq);
  EXPECT_EQ(try_receive(b.qp, {}), 0);
}

TEST_F(Posting, AChainOfSendsStopsAtTheFirstBadOne) {
  std::array<ibv_send_wr, 3> chain{};
  for (size_t i = 0; i < chain.size(); ++i) {
    chain[i] = Work(IBV_WR_RDMA_WRITE).id(i).wr;
    if (i > 0) chain[i - 1].next = &chain[i];
  }
  chain[1].num_sge = 1000;
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(a.qp, chain.data(), &bad), EINVAL);
  EXPECT_EQ(bad, &chain[1]);
  EXPECT_TRUE(completes(a.send_cq, 0));
  EXPECT_TRUE(stays_empty(a.send_cq));
  EXPECT_EQ(state_of(a.qp), IBV_QPS_RTS);
}

TEST_F(Posting, AChainOfReceivesStopsWhenTheQueueIsFull) {
  std::array<ibv_recv_wr, kDepth + 2> chain{};
  for (size_t i = 1; i < chain.size(); ++i) chain[i - 1] = {.wr_id = i - 1, .next = &chain[i]};
  ibv_recv_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_recv(b.qp, chain.data(), &bad), ENOMEM);
  EXPECT_EQ(bad, &chain[kDepth]);
  must(try_move(b.qp, IBV_QPS_ERR));
  for (uint32_t i = 0; i < kDepth; ++i)
    EXPECT_TRUE(completes(b.receive_cq, i, IBV_WC_WR_FLUSH_ERR));
  EXPECT_TRUE(stays_empty(b.receive_cq));
}

TEST_F(Posting, ListsLongerThanGrantedAreRefused) {
  const auto list = [&](uint32_t count) { return std::vector(count, a.memory.sge(0, 1)); };
  EXPECT_EQ(Work(IBV_WR_SEND, list(a.granted.max_send_sge + 1)).try_post(a.qp), EINVAL);
  EXPECT_EQ(try_receive(a.qp, list(a.granted.max_recv_sge + 1)), EINVAL);
  ibv_send_wr send{.num_sge = -1, .opcode = IBV_WR_SEND};
  ibv_send_wr* bad_send = nullptr;
  EXPECT_EQ(ibv_post_send(a.qp, &send, &bad_send), EINVAL);
  ibv_recv_wr receive{.num_sge = -1};
  ibv_recv_wr* bad_receive = nullptr;
  EXPECT_EQ(ibv_post_recv(a.qp, &receive, &bad_receive), EINVAL);
}

TEST_F(Posting, NullListsAndNullInlineDataAreRefused) {
  ibv_send_wr send{.num_sge = 1, .opcode = IBV_WR_SEND};
  EXPECT_EQ(ibv_post_send(a.qp, &send, nullptr), EINVAL);
  ibv_recv_wr receive{.num_sge = 1};
  EXPECT_EQ(ibv_post_recv(a.qp, &receive, nullptr), EINVAL);
  EXPECT_EQ(ibv_post_srq_recv(create_srq(), &receive, nullptr), EINVAL);
  EXPECT_EQ(Work::send({0, 8, 0}).with(IBV_SEND_INLINE).try_post(a.qp), EINVAL);
  EXPECT_EQ(ibv_poll_cq(a.send_cq, 1, nullptr), -EINVAL);
}

TEST_F(Posting, OpcodesThatTheTransportLacksAreRefused) {
  for (const int opcode : {int{IBV_WR_TSO}, int{IBV_WR_DRIVER1}, 16, 32, 256, -1}) {
    EXPECT_EQ(Work(static_cast<ibv_wr_opcode>(opcode)).try_post(a.qp), EINVAL) << opcode;
  }
  const Pair uc(device, {.type = IBV_QPT_UC});
  const Pair ud(device, {.type = IBV_QPT_UD});
  const auto ah = device.create_ah(device.address());
  for (const auto opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_WRITE}) {
    EXPECT_EQ(Work(opcode).try_post(uc.a.qp), EINVAL) << opcode;
  }
  for (const auto opcode : {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND_WITH_INV}) {
    EXPECT_EQ(Work(opcode).to(ah, ud.b.qp->qp_num).try_post(ud.a.qp), EINVAL) << opcode;
  }
}

TEST_F(Posting, AQueueOfDepthZeroTakesNothing) {
  const Pair empty(device, {.cap = {}});
  EXPECT_EQ(Work(IBV_WR_RDMA_WRITE).try_post(empty.a.qp) == 0, empty.a.granted.max_send_wr > 0);
  EXPECT_EQ(try_receive(empty.a.qp, {}) == 0, empty.a.granted.max_recv_wr > 0);
}

}  // namespace
}  // namespace verbatim::test
