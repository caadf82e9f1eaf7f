// Rules on requests. Each is added to a live fabric, under QPs that exist already.

#include <thread>

#include "faults/fixture.h"

namespace verbatim::test {
namespace {

using namespace std::chrono_literals;

using Complete = FaultTest;

TEST_F(Complete, ReachesAQpThatHasBeenOnTheExpressLane) {
  for (int i = 0; i < 100; ++i) ASSERT_EQ(a.run(write()), IBV_WC_SUCCESS);
  add_rule("complete status=RETRY_EXC_ERR op=write nth=3");
  post_receive(a.qp, a.memory.sge(0, 8), 9);
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(Work::read(a.memory.sge(0, 8), b.memory.remote())), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
  a.memory.write(0, pattern(8));
  write().id(1).unsignaled().post(a.qp);
  write().id(2).post(a.qp);

  EXPECT_TRUE(completes(a.send_cq, 1, IBV_WC_RETRY_EXC_ERR));
  EXPECT_TRUE(completes(a.send_cq, 2, IBV_WC_WR_FLUSH_ERR));
  EXPECT_TRUE(completes(a.receive_cq, 9, IBV_WC_WR_FLUSH_ERR));
  EXPECT_EQ(state_of(a.qp), IBV_QPS_ERR);
  EXPECT_EQ(state_of(b.qp), IBV_QPS_RTS);
  EXPECT_TRUE(is_untouched(b.memory));
  EXPECT_TRUE(is_logged("fault rule 'complete status=RETRY_EXC_ERR op=write nth=3' fired"));
  pair.reconnect();
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
}

TEST_F(Complete, ReachesAQpThatIsPostingAtThatMoment) {
  std::atomic<uint64_t> done = 0;
  std::atomic<ibv_wc_status> status = IBV_WC_SUCCESS;
  std::jthread poster([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && (status = a.run(write())) == IBV_WC_SUCCESS) ++done;
  });
  ASSERT_TRUE(eventually([&] { return done > 1000; }));
  add_rule("complete status=GENERAL_ERR");
  const uint64_t before = done;
  ASSERT_TRUE(eventually([&] { return status == IBV_WC_GENERAL_ERR; }));
  EXPECT_LE(done, before + 1);
}

TEST_F(Complete, GivesEveryStatusThatIsTheRequestersOwn) {
  const std::pair<const char*, ibv_wc_status> statuses[] = {
      {"LOC_LEN_ERR", IBV_WC_LOC_LEN_ERR},
      {"LOC_QP_OP_ERR", IBV_WC_LOC_QP_OP_ERR},
      {"LOC_EEC_OP_ERR", IBV_WC_LOC_EEC_OP_ERR},
      {"LOC_PROT_ERR", IBV_WC_LOC_PROT_ERR},
      {"MW_BIND_ERR", IBV_WC_MW_BIND_ERR},
      {"BAD_RESP_ERR", IBV_WC_BAD_RESP_ERR},
      {"LOC_ACCESS_ERR", IBV_WC_LOC_ACCESS_ERR},
      {"RNR_RETRY_EXC_ERR", IBV_WC_RNR_RETRY_EXC_ERR},
      {"LOC_RDD_VIOL_ERR", IBV_WC_LOC_RDD_VIOL_ERR},
      {"REM_INV_RD_REQ_ERR", IBV_WC_REM_INV_RD_REQ_ERR},
      {"REM_ABORT_ERR", IBV_WC_REM_ABORT_ERR},
      {"INV_EECN_ERR", IBV_WC_INV_EECN_ERR},
      {"INV_EEC_STATE_ERR", IBV_WC_INV_EEC_STATE_ERR},
      {"FATAL_ERR", IBV_WC_FATAL_ERR},
      {"RESP_TIMEOUT_ERR", IBV_WC_RESP_TIMEOUT_ERR},
      {"ibv_wc_general_err", IBV_WC_GENERAL_ERR}};
  for (const auto& [name, status] : statuses) {
    add_rule(std::string("complete nth=1 status=") + name);
    EXPECT_EQ(a.run(send()), status);
    EXPECT_EQ(state_of(a.qp), IBV_QPS_ERR);
    pair.reconnect();
  }
}

TEST_F(Complete, ARemoteErrorStopsTheResponderWithItsEvent) {
  const std::tuple<const char*, ibv_wc_status, ibv_event_type> naks[] = {
      {"REM_ACCESS_ERR", IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR},
      {"REM_INV_REQ_ERR", IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR},
      {"REM_OP_ERR", IBV_WC_REM_OP_ERR, IBV_EVENT_QP_FATAL}};
  a.memory.write(0, pattern(8));
  for (const auto& [name, status, event] : naks) {
    add_rule(std::string("complete nth=1 status=") + name);
    post_receive(b.qp, b.memory.sge(0, 8), 5);
    EXPECT_EQ(a.run(write()), status);
    EXPECT_TRUE(raises(event, b.qp));
    EXPECT_TRUE(completes(b.receive_cq, 5, IBV_WC_WR_FLUSH_ERR));
    EXPECT_EQ(state_of(a.qp), IBV_QPS_ERR);
    EXPECT_EQ(state_of(b.qp), IBV_QPS_ERR);
    pair.reconnect();
  }
  EXPECT_TRUE(is_untouched(b.memory));
}

TEST_F(Complete, AFlushComesWithAFatalEvent) {
  add_rule("complete status=WR_FLUSH_ERR");
  EXPECT_EQ(a.run(write()), IBV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(raises(IBV_EVENT_QP_FATAL, a.qp));
  EXPECT_EQ(state_of(a.qp), IBV_QPS_ERR);
}

TEST_F(Complete, AFailedReceiveFailsItsSender) {
  add_rule("complete op=recv status=LOC_LEN_ERR nth=2 qp=" + hex(b.qp->qp_num));
  for (const uint64_t id : {1, 2, 3}) post_receive(b.qp, b.memory.sge(0, 8), id);
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(send()), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(send()), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(completes(b.receive_cq, 1));
  EXPECT_TRUE(completes(b.receive_cq, 2, IBV_WC_LOC_LEN_ERR));
  EXPECT_TRUE(completes(b.receive_cq, 3, IBV_WC_WR_FLUSH_ERR));
}

TEST_F(Complete, ARequestCountsOnceHoweverOftenItIsRetried) {
  add_rule("complete status=GENERAL_ERR nth=2");
  send().id(1).post(a.qp);
  EXPECT_TRUE(stays_empty(a.send_cq));
  post_receive(b.qp, b.memory.sge(0, 8));
  EXPECT_TRUE(completes(a.send_cq, 1));
  EXPECT_EQ(a.run(write()), IBV_WC_GENERAL_ERR);
}

TEST_F(Complete, SparesWhatItDoesNotSelect) {
  add_rule("complete status=GENERAL_ERR qp=" + hex(b.qp->qp_num));
  add_rule("complete status=GENERAL_ERR host=elsewhere");
  add_rule("complete status=GENERAL_ERR transport=ud,uc");
  add_rule("complete status=GENERAL_ERR op=read,atomic");
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
  EXPECT_EQ(b.run(Work::write(b.memory.sge(0, 8), a.memory.remote())), IBV_WC_GENERAL_ERR);
}

TEST_F(Complete, FollowsAHostThatAppearsLater) {
  add_rule("complete status=GENERAL_ERR host=late");
  const Peer peer = Peer::spawn(
      [](const Channel& channel) {
        const Device own;
        const Endpoint end(own);
        const Remote remote = channel.connect(end);
        channel.meet();
        EXPECT_EQ(end.run(Work::write(end.memory.sge(0, 8), remote)), IBV_WC_GENERAL_ERR);
      },
      "--host late");
  const Endpoint end(device);
  EXPECT_EQ(end.run(Work::write(end.memory.sge(0, 8), peer.connect(end))), IBV_WC_SUCCESS);
  peer.meet();
}

using Delay = FaultTest;

TEST_F(Delay, TheDataAndItsAnswerOvertakeTheCompletion) {
  add_rule("delay by=3600s qp=" + hex(a.qp->qp_num));
  post_receive(a.qp, a.memory.sge(8, 8), 1);
  post_receive(b.qp, b.memory.sge(0, 8), 2);
  send().id(3).post(a.qp);
  EXPECT_TRUE(completes(b.receive_cq, 2));
  EXPECT_EQ(b.run(Work::send(b.memory.sge(0, 8))), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(a.receive_cq, 1));
  EXPECT_TRUE(stays_empty(a.send_cq));
  must(try_move(a.qp, IBV_QPS_ERR));
  EXPECT_TRUE(completes(a.send_cq, 3, IBV_WC_WR_FLUSH_ERR));
}

TEST_F(Delay, EachRequestRunsOnceAndInOrderEvenIfTheRuleGoes) {
  add_rule("delay by=300ms");
  const auto start = std::chrono::steady_clock::now();
  for (uint64_t id = 0; id < 60; ++id) {
    Work::fetch_add(a.memory.sge(8 * id, 8), b.memory.remote(), 1).id(id).post(a.qp);
  }
  remove_rules();
  for (uint64_t id = 0; id < 60; ++id) {
    ASSERT_TRUE(completes(a.send_cq, id));
    EXPECT_EQ(a.memory.word(8 * id), id);
    EXPECT_GE(std::chrono::steady_clock::now() - start, 300ms);
  }
  EXPECT_EQ(b.memory.word(), 60U);
}

TEST_F(Delay, DoesNotAddUpAlongAQueueAndNeedsNoPolling) {
  // One after another, these would take 17 minutes.
  const auto channel = own(ibv_create_comp_channel(context));
  const Pair deep(device, {.cap = {4096, 1, 1, 1}, .cq_entries = 4096, .channel = channel});
  add_rule("delay by=250ms");
  must(ibv_req_notify_cq(deep.a.send_cq, 0));
  for (uint64_t id = 0; id < 4096; ++id) {
    Work::fetch_add(deep.a.memory.sge(0, 8), deep.b.memory.remote(), 1).post(deep.a.qp);
  }
  EXPECT_EQ(await_notification(channel), deep.a.send_cq);
  EXPECT_TRUE(eventually([&] { return std::atomic_ref(deep.b.memory.word()) == 4096; }));
}

TEST_F(Delay, CountsFromEachRequestsOwnPost) {
  add_rule("delay by=200ms qp=" + hex(a.qp->qp_num));
  add_rule("delay by=300ms qp=" + hex(b.qp->qp_num));
  write().post(a.qp);
  write().post(a.qp);
  std::this_thread::sleep_for(20ms);
  write().post(a.qp);
  // This one is due after all three, unless one of them is delayed twice.
  EXPECT_EQ(b.run(Work::write(b.memory.sge(0, 8), a.memory.remote())), IBV_WC_SUCCESS);
  std::array<ibv_wc, 3> completions{};
  EXPECT_EQ(ibv_poll_cq(a.send_cq, 3, completions.data()), 3);

  write().id(1).post(a.qp);
  std::this_thread::sleep_for(20ms);
  const auto start = std::chrono::steady_clock::now();
  write().id(2).post(a.qp);
  EXPECT_TRUE(completes(a.send_cq, 1));
  EXPECT_TRUE(completes(a.send_cq, 2));
  EXPECT_GE(std::chrono::steady_clock::now() - start, 200ms);
}

TEST_F(Delay, AReceiveWaitsForItsMessage) {
  add_rule("delay op=recv by=50ms");
  post_receive(b.qp, b.memory.sge(0, 8), 1);
  const auto start = std::chrono::steady_clock::now();
  send().post(a.qp);
  EXPECT_TRUE(completes(b.receive_cq, 1));
  EXPECT_GE(std::chrono::steady_clock::now() - start, 50ms);
}

using Drop = DatagramFaultTest;

TEST_F(Drop, TheSenderSeesSuccessAndTheReceiveStaysPosted) {
  add_rule("drop after=1 every=2 times=2");
  for (uint32_t length = 1; length <= 8; ++length) {
    post_receive(b.qp, b.memory.sge(0, 64), length);
    EXPECT_EQ(a.run(datagram(length)), IBV_WC_SUCCESS);
  }
  uint64_t id = 0;
  for (const uint32_t length : {1, 2, 4, 6, 7, 8}) {
    const ibv_wc completion = await_success(b.receive_cq);
    EXPECT_EQ(completion.wr_id, ++id);
    EXPECT_EQ(completion.byte_len, kGrhBytes + length);
  }
  EXPECT_TRUE(stays_empty(b.receive_cq));
}

TEST_F(Drop, TakesUcAndLeavesRc) {
  add_rule("drop nth=1");
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
    const Pair two(device, {.type = type});
    two.a.memory.write(0, pattern(8));
    const Work work = Work::write(two.a.memory.sge(0, 8), two.b.memory.remote());
    EXPECT_EQ(two.a.run(work), IBV_WC_SUCCESS);
    EXPECT_EQ(is_untouched(two.b.memory), type == IBV_QPT_UC);
    EXPECT_EQ(two.a.run(work), IBV_WC_SUCCESS);
    EXPECT_EQ(two.b.memory.read(0, 8), pattern(8));
  }
}

TEST_F(Drop, ASeedReplaysItsDecisions) {
  for (int i = 0; i < 64; ++i) post_receive(b.qp, b.memory.sge(0, 64));
  const auto arrivals = [&](const std::string& seed) {
    remove_rules();
    fault_command("add", "'drop chance=25%' --seed " + seed);
    std::vector<bool> arrived;
    for (int i = 0; i < 2000; ++i) {
      EXPECT_EQ(a.run(datagram()), IBV_WC_SUCCESS);
      arrived.push_back(poll_one(b.receive_cq).has_value());
      if (arrived.back()) post_receive(b.qp, b.memory.sge(0, 64));
    }
    EXPECT_NEAR(std::ranges::count(arrived, false), 500, 80);
    return arrived;
  };
  const std::vector<bool> first = arrivals("7");
  EXPECT_NE(arrivals("8"), first);
  EXPECT_EQ(arrivals("7"), first);
}

TEST_F(Drop, AnErrorStopsOnlyTheSendQueueOfAnUnreliableQp) {
  add_rule("complete status=RETRY_EXC_ERR");
  add_rule("complete status=LOC_PROT_ERR");
  EXPECT_EQ(a.run(datagram()), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(state_of(a.qp), IBV_QPS_SQE);
}

}  // namespace
}  // namespace verbatim::test
