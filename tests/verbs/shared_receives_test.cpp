#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class SharedReceives : public DeviceTest {
 protected:
  static constexpr uint32_t kDepth = 8;

  ibv_srq_attr attributes() const {
    ibv_srq_attr result{};
    must(ibv_query_srq(srq, &result));
    return result;
  }
  int modify(ibv_srq_attr change, int mask) const { return ibv_modify_srq(srq, &change, mask); }
  void supply(uint64_t first, uint64_t count) const {
    for (uint64_t id = first; id < first + count; ++id) {
      post_receive(srq, buffers.sge(8 * id, 8), id);
    }
  }
  /// Sends through `pair`, and gives the id of the receive that took the message.
  uint64_t consume(const Pair& pair) const {
    ++pair.a.memory.word();
    EXPECT_EQ(pair.a.run(Work::send(pair.a.memory.sge(0, 8))), IBV_WC_SUCCESS);
    const ibv_wc completion = await_success(pair.b.receive_cq);
    EXPECT_EQ(completion.qp_num, pair.b.qp->qp_num);
    EXPECT_EQ(buffers.word(8 * completion.wr_id), pair.a.memory.word());
    return completion.wr_id;
  }

  Region buffers{pd};
  Owned<ibv_srq> srq = create_srq(kDepth);
  Pair one{device, {}, EndpointOptions{.srq = srq}};
  Pair two{device, {}, EndpointOptions{.srq = srq}};
};

TEST_F(SharedReceives, GoInOrderToWhicheverQpNeedsOne) {
  supply(0, 3);
  EXPECT_EQ(consume(two), 0);
  EXPECT_EQ(consume(one), 1);
  EXPECT_EQ(consume(two), 2);
}

TEST_F(SharedReceives, ReplaceTheQpsOwnQueue) {
  EXPECT_EQ(try_receive(one.b.qp, {}), EINVAL);
  EXPECT_EQ(one.b.qp->srq, srq.get());
  const EndpointOptions ignored_sizes{.cap = {1, UINT32_MAX, 1, UINT32_MAX}, .srq = srq};
  EXPECT_EQ(Endpoint(device, ignored_sizes).granted.max_recv_wr, 0);
}

TEST_F(SharedReceives, ServeDatagramsToo) {
  const Pair pair(device, {.type = IBV_QPT_UD}, EndpointOptions{.type = IBV_QPT_UD, .srq = srq});
  const auto ah = device.create_ah(device.address());
  post_receive(srq, buffers.sge(0, 64));
  EXPECT_EQ(pair.a.run(Work(IBV_WR_SEND).to(ah, pair.b.qp->qp_num)), IBV_WC_SUCCESS);
  const ibv_wc completion = await_success(pair.b.receive_cq);
  EXPECT_EQ(completion.qp_num, pair.b.qp->qp_num);
  EXPECT_EQ(completion.src_qp, pair.a.qp->qp_num);
}

TEST_F(SharedReceives, AreCheckedAgainstTheirOwnDomain) {
  const auto other = own(ibv_alloc_pd(context));
  const Pair pair(device, {}, EndpointOptions{.srq = srq, .pd = other});
  supply(0, 1);
  EXPECT_EQ(consume(pair), 0);
}

TEST_F(SharedReceives, AreAwaitedBySends) {
  Work(IBV_WR_SEND).post(one.a.qp);
  Work(IBV_WR_SEND).post(two.a.qp);
  EXPECT_TRUE(stays_empty(one.a.send_cq));
  supply(0, 2);
  EXPECT_EQ(await_success(one.b.receive_cq).wr_id + await_success(two.b.receive_cq).wr_id, 1);
}

TEST_F(SharedReceives, HaveLimits) {
  const ibv_srq_attr granted = attributes();
  EXPECT_GE(granted.max_wr, kDepth);
  EXPECT_EQ(try_receive(srq, std::vector(granted.max_sge + 1, buffers.sge(0, 1))), EINVAL);
  supply(0, granted.max_wr);
  EXPECT_EQ(try_receive(srq, {}), ENOMEM);
  consume(one);
  EXPECT_EQ(try_receive(srq, {}), 0);
}

TEST_F(SharedReceives, OneUnpolledCompletionHoldsOnlyItsOwnSlot) {
  supply(0, attributes().max_wr);
  EXPECT_EQ(one.a.run(Work(IBV_WR_SEND)), IBV_WC_SUCCESS);
  for (uint32_t round = 0; round < 5 * kDepth; ++round) supply(consume(two), 1);
  EXPECT_TRUE(completes(one.b.receive_cq, 0));
}

TEST_F(SharedReceives, RegainTheSlotsOfDiscardedCompletions) {
  for (uint32_t round = 0; round < 3 * kDepth; ++round) {
    supply(0, 1);
    EXPECT_EQ(one.a.run(Work(IBV_WR_SEND)), IBV_WC_SUCCESS);
    one.reconnect();
  }
  supply(0, attributes().max_wr);
}

TEST_F(SharedReceives, TheLimitFiresOnceWhenFewerRemain) {
  supply(0, 5);
  must(modify({.srq_limit = 3}, IBV_SRQ_LIMIT));
  consume(one);
  consume(two);
  EXPECT_TRUE(stays_quiet(context->async_fd));
  EXPECT_EQ(attributes().srq_limit, 3);
  consume(one);
  EXPECT_TRUE(raises(IBV_EVENT_SRQ_LIMIT_REACHED, srq));
  EXPECT_EQ(attributes().srq_limit, 0);
  consume(one);
}

TEST_F(SharedReceives, ResizingKeepsWhatIsPostedAndWhatIsUnpolled) {
  supply(0, 6);
  EXPECT_EQ(consume(one), 0);
  EXPECT_EQ(two.a.run(Work(IBV_WR_SEND)), IBV_WC_SUCCESS);
  must(modify({.max_wr = 50}, IBV_SRQ_MAX_WR));
  EXPECT_GE(attributes().max_wr, 50);
  supply(6, 45);
  EXPECT_TRUE(completes(two.b.receive_cq, 1));
  for (uint64_t id = 2; id < 49; ++id) EXPECT_EQ(consume(one), id);
  must(modify({.max_wr = 2}, IBV_SRQ_MAX_WR));
  EXPECT_EQ(consume(two), 49);
  EXPECT_EQ(consume(one), 50);
}

TEST_F(SharedReceives, ARefusedChangeChangesNothing) {
  const uint32_t depth = attributes().max_wr;
  supply(0, 5);
  EXPECT_EQ(modify({.max_wr = 2}, IBV_SRQ_MAX_WR), EINVAL);
  EXPECT_EQ(modify({.max_wr = limits.max_srq_wr + 1U}, IBV_SRQ_MAX_WR), EINVAL);
  EXPECT_EQ(modify({.srq_limit = depth + 1}, IBV_SRQ_LIMIT), EINVAL);
  EXPECT_EQ(modify({.max_wr = 64, .srq_limit = 1000}, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), EINVAL);
  EXPECT_EQ(modify({}, 1 << 5), EINVAL);
  EXPECT_EQ(attributes().max_wr, depth);
  EXPECT_EQ(attributes().srq_limit, 0);
}

TEST_F(SharedReceives, AreNotFlushedWithAQp) {
  supply(0, 2);
  must(try_move(one.b.qp, IBV_QPS_ERR));
  EXPECT_TRUE(raises(IBV_EVENT_QP_LAST_WQE_REACHED, one.b.qp));
  EXPECT_TRUE(stays_empty(one.b.receive_cq));
  EXPECT_EQ(consume(two), 0);
}

TEST_F(SharedReceives, ABadOneStopsOnlyTheQpThatTookIt) {
  post_receive(srq, {8, 8, 0}, 9);
  supply(0, 1);
  EXPECT_EQ(one.a.run(Work::send(one.a.memory.sge(0, 8))), IBV_WC_REM_OP_ERR);
  EXPECT_TRUE(completes(one.b.receive_cq, 9, IBV_WC_LOC_PROT_ERR));
  EXPECT_TRUE(raises(IBV_EVENT_QP_LAST_WQE_REACHED, one.b.qp));
  EXPECT_EQ(consume(two), 0);
}

}  // namespace
}  // namespace verbatim::test
