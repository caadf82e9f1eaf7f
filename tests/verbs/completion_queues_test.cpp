#include <array>
#include <thread>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class CompletionQueues : public PairTest {
 protected:
  static constexpr int kCapacity = 7;

  CompletionQueues() : PairTest({.cq_entries = kCapacity}) {}

  void complete(uint64_t first, uint64_t count) const {
    for (uint64_t id = first; id < first + count; ++id) Work(IBV_WR_RDMA_WRITE).id(id).post(a.qp);
  }
  void expect_in_order(uint64_t first, uint64_t count) const {
    for (uint64_t id = first; id < first + count; ++id) EXPECT_TRUE(completes(a.send_cq, id));
  }
};

TEST_F(CompletionQueues, HoldAPowerOfTwoLessOne) {
  for (const auto& [asked, granted] : {std::pair{1, 1}, {2, 3}, {127, 127}, {128, 255}}) {
    EXPECT_EQ(device.create_cq(asked)->cqe, is_hostile() ? asked : granted);
  }
}

TEST_F(CompletionQueues, CheckTheirArguments) {
  const auto create = [&](int entries, int vector) {
    return refusal(ibv_create_cq(context, entries, nullptr, nullptr, vector));
  };
  EXPECT_EQ(create(0, 0), EINVAL);
  EXPECT_EQ(create(-1, 0), EINVAL);
  EXPECT_EQ(create(1, -1), EINVAL);
  EXPECT_EQ(create(1, context->num_comp_vectors), EINVAL);
  EXPECT_EQ(create(1, context->num_comp_vectors - 1), 0);
}

TEST_F(CompletionQueues, GiveNoMoreThanIsAskedFor) {
  complete(0, 5);
  std::array<ibv_wc, 8> completions{};
  EXPECT_EQ(ibv_poll_cq(a.send_cq, 0, completions.data()), 0);
  EXPECT_EQ(ibv_poll_cq(a.send_cq, 2, completions.data()), 2);
  EXPECT_EQ(ibv_poll_cq(a.send_cq, 6, &completions[2]), 3);
  for (uint64_t id = 0; id < 5; ++id) EXPECT_EQ(completions[id].wr_id, id);
}

TEST_F(CompletionQueues, CanBeFilledExactly) {
  for (int round = 0; round < 300; ++round) {
    complete(0, kCapacity);
    expect_in_order(0, kCapacity);
  }
}

TEST_F(CompletionQueues, OverrunRaisesEventsAndStopsTheQp) {
  complete(0, kCapacity + 1);
  EXPECT_TRUE(raises(IBV_EVENT_CQ_ERR, a.send_cq));
  EXPECT_TRUE(raises(IBV_EVENT_QP_FATAL, a.qp));
  EXPECT_EQ(state_of(a.qp), IBV_QPS_ERR);
  expect_in_order(0, kCapacity);
}

TEST_F(CompletionQueues, OverrunByReceivesIsTheReceiversError) {
  for (int i = 0; i <= kCapacity; ++i) {
    must(try_receive(b.qp, {}));
    Work(IBV_WR_SEND).unsignaled().post(a.qp);
  }
  EXPECT_TRUE(raises(IBV_EVENT_CQ_ERR, b.receive_cq));
  EXPECT_TRUE(raises(IBV_EVENT_QP_FATAL, b.qp));
}

TEST_F(CompletionQueues, AnOverrunQueueStopsEachQpThatUsesItLater) {
  ibv_qp_init_attr initial{
      .send_cq = a.send_cq, .recv_cq = a.send_cq, .cap = {4, 4}, .qp_type = IBV_QPT_RC};
  const auto other = own(ibv_create_qp(pd, &initial));
  bring_up(other, attributes_for(device, {device.address(), other->qp_num}));
  complete(0, kCapacity + 1);
  EXPECT_TRUE(raises(IBV_EVENT_CQ_ERR, a.send_cq));
  EXPECT_TRUE(raises(IBV_EVENT_QP_FATAL, a.qp));
  expect_in_order(0, kCapacity);
  Work(IBV_WR_RDMA_WRITE).post(other);
  EXPECT_TRUE(raises(IBV_EVENT_QP_FATAL, other));
  EXPECT_TRUE(stays_empty(a.send_cq));
}

TEST_F(CompletionQueues, ResizingKeepsEntriesAndServesConnectedQps) {
  complete(0, 5);
  expect_in_order(0, 5);
  complete(5, 6);  // These wrap around the end of the old ring.
  must(ibv_resize_cq(a.send_cq, 60));
  EXPECT_EQ(a.send_cq->cqe, is_hostile() ? 60 : 63);
  complete(11, 50);
  expect_in_order(5, 54);
  must(ibv_resize_cq(a.send_cq, 3));
  EXPECT_EQ(a.send_cq->cqe, 3);
  complete(61, 1);
  expect_in_order(59, 3);
}

TEST_F(CompletionQueues, ResizingMustLeaveRoom) {
  complete(0, 5);
  for (const int entries : {-1, 0, 3, limits.max_cqe + 1}) {
    EXPECT_EQ(ibv_resize_cq(a.send_cq, entries), EINVAL) << entries;
  }
  EXPECT_EQ(a.send_cq->cqe, kCapacity);
  expect_in_order(0, 5);
}

TEST_F(CompletionQueues, LoseOnlyTheEntriesOfADestroyedQp) {
  const auto looped_back = [&] {
    ibv_qp_init_attr initial{
        .send_cq = a.send_cq, .recv_cq = a.send_cq, .cap = {4, 4}, .qp_type = IBV_QPT_RC};
    auto qp = own(ibv_create_qp(pd, &initial));
    bring_up(qp, attributes_for(device, {device.address(), qp->qp_num}));
    return qp;
  };
  auto doomed = looped_back();
  complete(0, 1);
  must(try_receive(doomed, {}, 100));
  Work(IBV_WR_SEND).id(101).post(doomed);
  complete(1, 1);
  doomed.reset();
  const auto successor = looped_back();
  Work(IBV_WR_RDMA_WRITE).id(2).post(successor);
  expect_in_order(0, 3);
  EXPECT_TRUE(stays_empty(a.send_cq));
}

/// One QP, connected to itself, with an extended CQ for both of its queues.
class ExtendedCq : public DeviceTest {
 protected:
  void create(uint64_t fields, uint32_t flags = 0, ibv_qp_type type = IBV_QPT_RC) {
    ibv_cq_init_attr_ex attributes{
        .cqe = 7, .wc_flags = fields, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = flags};
    cq = own(ibv_create_cq_ex(context, &attributes));
    ibv_cq* plain = ibv_cq_ex_to_cq(cq);
    ibv_qp_init_attr initial{
        .send_cq = plain, .recv_cq = plain, .cap = {16, 16, 1, 1}, .qp_type = type};
    qp = own(ibv_create_qp(pd, &initial));
    bring_up(qp, attributes_for(device, {device.address(), qp->qp_num}));
  }
  int start() {
    ibv_poll_cq_attr attributes{};
    return ibv_start_poll(cq, &attributes);
  }
  uint64_t device_clock() const {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    must(ibv_query_rt_values_ex(context, &values));
    return values.raw_clock.tv_sec * 1'000'000'000 + values.raw_clock.tv_nsec;
  }

  Region memory{pd};
  Owned<ibv_cq_ex> cq;
  Owned<ibv_qp> qp;
};

TEST_F(ExtendedCq, IteratesAndConsumesOnlyWhatItShowed) {
  create(IBV_WC_STANDARD_FLAGS, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
  EXPECT_EQ(start(), ENOENT);
  for (uint64_t id = 0; id < 4; ++id) Work(IBV_WR_RDMA_WRITE).id(id).post(qp);
  ASSERT_EQ(start(), 0);
  EXPECT_EQ(cq->wr_id, 0);
  ASSERT_EQ(ibv_next_poll(cq), 0);
  EXPECT_EQ(cq->wr_id, 1);
  ibv_end_poll(cq);
  EXPECT_TRUE(completes(ibv_cq_ex_to_cq(cq), 2));
  ASSERT_EQ(start(), 0);
  EXPECT_EQ(cq->wr_id, 3);
  EXPECT_EQ(ibv_next_poll(cq), ENOENT);
  ibv_end_poll(cq);
  EXPECT_EQ(start(), ENOENT);
}

TEST_F(ExtendedCq, APollerMayPostWhileAResetWaitsForIt) {
  create(IBV_WC_STANDARD_FLAGS);
  for (uint64_t id = 0; id < 2; ++id) Work(IBV_WR_RDMA_WRITE).id(id).post(qp);
  ASSERT_TRUE(eventually([&] { return start() == 0; }));
  std::thread reset([&] { must(try_move(qp, IBV_QPS_RESET)); });
  EXPECT_TRUE(
      eventually([&] { return Work(IBV_WR_RDMA_WRITE).unsignaled().try_post(qp) == EINVAL; }));
  ibv_end_poll(cq);
  reset.join();
  EXPECT_EQ(start(), ENOENT);
}

TEST_F(ExtendedCq, APollerMayChangeAQpWhileAResizeWaitsForIt) {
  create(IBV_WC_STANDARD_FLAGS);
  Work(IBV_WR_RDMA_WRITE).post(qp);
  ASSERT_TRUE(eventually([&] { return start() == 0; }));
  std::thread resize([&] { must(ibv_resize_cq(ibv_cq_ex_to_cq(cq), 100)); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(try_move(qp, IBV_QPS_ERR), 0);
  ibv_end_poll(cq);
  resize.join();
  EXPECT_GE(cq->cqe, 100);
}

TEST_F(ExtendedCq, ReadsEveryField) {
  create(IBV_WC_STANDARD_FLAGS, 0, IBV_QPT_UD);
  const auto ah = device.create_ah(device.address());
  post_receive(qp, memory.sge(0, 64), 5);
  Work::send(memory.sge(64, 8)).immediate(kImmediate).to(ah, qp->qp_num).unsignaled().post(qp);
  ASSERT_EQ(start(), 0);
  EXPECT_EQ(cq->wr_id, 5);
  EXPECT_EQ(cq->status, IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_wc_read_opcode(cq), IBV_WC_RECV);
  EXPECT_EQ(ibv_wc_read_vendor_err(cq), 0);
  EXPECT_EQ(ibv_wc_read_byte_len(cq), kGrhBytes + 8);
  EXPECT_EQ(ibv_wc_read_imm_data(cq), kImmediate);
  EXPECT_EQ(ibv_wc_read_qp_num(cq), qp->qp_num);
  EXPECT_EQ(ibv_wc_read_src_qp(cq), qp->qp_num);
  EXPECT_EQ(ibv_wc_read_wc_flags(cq), IBV_WC_WITH_IMM | (device.is_roce() ? IBV_WC_GRH : 0));
  EXPECT_EQ(ibv_wc_read_slid(cq), device.port.lid);
  EXPECT_EQ(ibv_wc_read_sl(cq), device.is_roce() ? 0xa : 0);
  EXPECT_EQ(ibv_wc_read_dlid_path_bits(cq), 0);
  ibv_end_poll(cq);
}

TEST_F(ExtendedCq, ReportsErrorsAndLetsItsUserPostMeanwhile) {
  create(0);
  Work::send({0, 8, 0}).id(1).post(qp);
  ASSERT_EQ(start(), 0);
  EXPECT_EQ(cq->status, IBV_WC_LOC_PROT_ERR);
  must(try_receive(qp, {}, 2));
  ibv_end_poll(cq);
  EXPECT_TRUE(completes(ibv_cq_ex_to_cq(cq), 2, IBV_WC_WR_FLUSH_ERR));
}

TEST_F(ExtendedCq, StampsCompletionsWhenTheyHappen) {
  const auto wall_clock = [] {
    return static_cast<uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
  };
  EXPECT_NE(extended.hca_core_clock, 0);
  EXPECT_NE(extended.completion_timestamp_mask, 0);
  create(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
  const uint64_t before = device_clock();
  Work(IBV_WR_RDMA_WRITE).post(qp);
  const uint64_t after = device_clock();
  must(ibv_resize_cq(ibv_cq_ex_to_cq(cq), 100));
  ASSERT_EQ(start(), 0);
  EXPECT_GE(ibv_wc_read_completion_ts(cq), before);
  EXPECT_LE(ibv_wc_read_completion_ts(cq), is_hostile() ? device_clock() : after);
  constexpr double kHour = 3600e9;  // Only the epoch is under test.
  EXPECT_NEAR(ibv_wc_read_completion_wallclock_ns(cq), wall_clock(), kHour);
  ibv_end_poll(cq);
}

TEST_F(ExtendedCq, CanIgnoreOverruns) {
  create(0, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
  for (int i = 0; i < 12; ++i) Work(IBV_WR_RDMA_WRITE).post(qp);
  EXPECT_TRUE(stays_quiet(context->async_fd));
  EXPECT_EQ(state_of(qp), IBV_QPS_RTS);
}

TEST_F(ExtendedCq, RefusesWhatItCannotReport) {
  ibv_cq_init_attr_ex tags{.cqe = 1, .wc_flags = IBV_WC_EX_WITH_TM_INFO};
  EXPECT_EQ(refusal(ibv_create_cq_ex(context, &tags)), EOPNOTSUPP);
  ibv_cq_init_attr_ex unknown{.cqe = 1, .comp_mask = 1U << 20};
  EXPECT_EQ(refusal(ibv_create_cq_ex(context, &unknown)), EINVAL);
}

}  // namespace
}  // namespace verbatim::test
