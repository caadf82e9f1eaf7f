#include <array>
#include <optional>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

struct Masks {
  int required = 0;
  int optional = 0;
};

/// The specification's table of transitions, without alternate paths, or nothing for a forbidden
/// one.
std::optional<Masks> masks_of(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  const bool rc = type == IBV_QPT_RC;
  const int key = type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const int when_sending = IBV_QP_CUR_STATE | key | (rc ? IBV_QP_MIN_RNR_TIMER : 0);
  const int required = required_mask(type, to) & ~IBV_QP_STATE;
  const auto is = [&](ibv_qp_state before, ibv_qp_state after) {
    return from == before && to == after;
  };
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Masks{};
  if (is(IBV_QPS_RESET, IBV_QPS_INIT)) return Masks{required};
  if (is(IBV_QPS_INIT, IBV_QPS_INIT)) return Masks{0, required};
  if (is(IBV_QPS_INIT, IBV_QPS_RTR)) return Masks{required, IBV_QP_PKEY_INDEX | key};
  if (is(IBV_QPS_RTR, IBV_QPS_RTS)) return Masks{required, when_sending};
  if (is(IBV_QPS_RTS, IBV_QPS_RTS) || is(IBV_QPS_SQD, IBV_QPS_RTS)) return Masks{0, when_sending};
  if (is(IBV_QPS_SQE, IBV_QPS_RTS)) return Masks{0, IBV_QP_CUR_STATE | key};
  if (is(IBV_QPS_RTS, IBV_QPS_SQD)) return Masks{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};
  if (!is(IBV_QPS_SQD, IBV_QPS_SQD)) return std::nullopt;
  constexpr int kReliability = IBV_QP_PORT | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                               IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC |
                               IBV_QP_MIN_RNR_TIMER;
  return Masks{
      0, IBV_QP_PKEY_INDEX | key | (type == IBV_QPT_UD ? 0 : IBV_QP_AV) | (rc ? kReliability : 0)};
}

constexpr std::array kStates = {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                                IBV_QPS_SQD,   IBV_QPS_SQE,  IBV_QPS_ERR};

class States : public DeviceTest, public testing::WithParamInterface<ibv_qp_type> {
 protected:
  /// A reliable QP is never in SQE.
  static bool can_reach(ibv_qp_state state) {
    return state != IBV_QPS_SQE || GetParam() != IBV_QPT_RC;
  }

  void enter(ibv_qp_state state) const {
    must(try_move(qp, IBV_QPS_RESET));
    bring_up(qp, attributes, std::min(state, IBV_QPS_RTS));
    if (state == IBV_QPS_SQE) {
      EXPECT_EQ(endpoint.run(send({endpoint.memory.address(), 8, 0})), IBV_WC_LOC_PROT_ERR);
    } else if (state > IBV_QPS_RTS) {
      must(try_move(qp, state));
    }
    ASSERT_EQ(state_of(qp), state);
  }

  Work send(ibv_sge source) const { return Work::send(source).to(ah, qp->qp_num); }

  /// Whether the change is accepted. A refusal must be EINVAL, and must leave the state alone.
  bool accepts(ibv_qp_state from, ibv_qp_state to, int mask) const {
    if (state_of(qp) != from) enter(from);
    ibv_qp_attr change = attributes;
    change.qp_state = to;
    change.cur_qp_state = from;
    const int result = ibv_modify_qp(qp, &change, mask);
    EXPECT_TRUE(result == 0 || result == EINVAL) << result;
    EXPECT_EQ(state_of(qp), result == 0 ? to : from);
    return result == 0;
  }

  Endpoint endpoint{device, {.type = GetParam()}};
  ibv_qp* qp = endpoint.qp;
  ibv_qp_attr attributes = attributes_for(device, endpoint.address());
  Owned<ibv_ah> ah = device.create_ah(device.address());
};

INSTANTIATE_TEST_SUITE_P(, States, testing::Values(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD),
                         name_of_type);

TEST_P(States, FollowTheSpecificationsTable) {
  for (const ibv_qp_state from : kStates) {
    if (!can_reach(from)) continue;
    for (const ibv_qp_state to : kStates) {
      SCOPED_TRACE(testing::Message() << "from " << from << " to " << to);
      const std::optional<Masks> masks = masks_of(GetParam(), from, to);
      if (!masks) {
        EXPECT_FALSE(accepts(from, to, IBV_QP_STATE));
        EXPECT_FALSE(accepts(from, to, required_mask(GetParam(), to)));
        continue;
      }
      const auto [required, optional] = *masks;
      EXPECT_TRUE(accepts(from, to, IBV_QP_STATE | required));
      EXPECT_TRUE(accepts(from, to, IBV_QP_STATE | required | optional));
      for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
        if (bit == IBV_QP_ALT_PATH || bit == IBV_QP_PATH_MIG_STATE) continue;
        EXPECT_EQ(accepts(from, to, (IBV_QP_STATE | required) ^ bit), (optional & bit) != 0)
            << "attribute " << bit;
      }
    }
  }
}

TEST_P(States, StayWhenNoStateIsGiven) {
  const int key = GetParam() == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  EXPECT_TRUE(accepts(IBV_QPS_INIT, IBV_QPS_INIT, key));
  EXPECT_TRUE(accepts(IBV_QPS_RTS, IBV_QPS_RTS, key));
  EXPECT_FALSE(accepts(IBV_QPS_RTR, IBV_QPS_RTR, key));
  EXPECT_FALSE(accepts(IBV_QPS_RTS, IBV_QPS_UNKNOWN, IBV_QP_STATE));
}

TEST_P(States, DecideWhatMayBePosted) {
  for (const ibv_qp_state state : kStates) {
    if (!can_reach(state)) continue;
    enter(state);
    EXPECT_EQ(try_receive(qp, {endpoint.memory.sge(0, 64)}), state == IBV_QPS_RESET ? EINVAL : 0)
        << state;
    EXPECT_EQ(send(endpoint.memory.sge(64, 8)).try_post(qp), state < IBV_QPS_RTS ? EINVAL : 0)
        << state;
  }
}

TEST_P(States, ErrorFlushesEverythingInOrder) {
  enter(IBV_QPS_SQD);
  const ibv_sge buffer = endpoint.memory.sge(0, 64);
  const auto post = [&](uint64_t id) {
    post_receive(qp, buffer, id);
    send(buffer).id(id).unsignaled().post(qp);
  };
  post(0);
  post(1);
  must(try_move(qp, IBV_QPS_ERR));
  post(2);
  for (ibv_cq* cq : {endpoint.send_cq.get(), endpoint.receive_cq.get()}) {
    for (uint64_t id = 0; id < 3; ++id) {
      const ibv_wc completion = await_completion(cq);
      EXPECT_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
      EXPECT_EQ(completion.wr_id, id);
      EXPECT_EQ(completion.qp_num, qp->qp_num);
    }
    EXPECT_TRUE(stays_empty(cq));
  }
}

TEST_P(States, ResetDiscardsRequestsAndCompletions) {
  const ibv_sge buffer = endpoint.memory.sge(0, 64);
  enter(IBV_QPS_RTS);
  post_receive(qp, buffer, 1);
  post_receive(qp, buffer, 2);
  send(endpoint.memory.sge(64, 8)).id(1).post(qp);
  must(try_move(qp, IBV_QPS_SQD));
  send(endpoint.memory.sge(64, 8)).id(2).post(qp);

  enter(IBV_QPS_RTS);
  EXPECT_TRUE(stays_empty(endpoint.send_cq));
  EXPECT_TRUE(stays_empty(endpoint.receive_cq));
  post_receive(qp, buffer, 3);
  send(endpoint.memory.sge(64, 8)).id(3).post(qp);
  EXPECT_TRUE(completes(endpoint.send_cq, 3));
  EXPECT_TRUE(completes(endpoint.receive_cq, 3));
}

using Draining = PairTest;

TEST_F(Draining, IsAnnouncedOnlyOnRequest) {
  must(try_move(a.qp, IBV_QPS_SQD));
  EXPECT_TRUE(stays_quiet(context->async_fd));
  ibv_qp_attr drain{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
  must(ibv_modify_qp(b.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
  EXPECT_TRUE(raises(IBV_EVENT_SQ_DRAINED, b.qp));
  EXPECT_EQ(query(b.qp).sq_draining, 0);
}

TEST_F(Draining, HoldsNewRequestsButGoesOnResponding) {
  must(try_move(a.qp, IBV_QPS_SQD));
  a.memory.word() = 42;
  Work::write(a.memory.sge(0, 8), b.memory.remote()).id(1).post(a.qp);
  EXPECT_EQ(b.run(Work::read(b.memory.sge(8, 8), a.memory.remote())), IBV_WC_SUCCESS);
  EXPECT_TRUE(stays_empty(a.send_cq));
  EXPECT_EQ(b.memory.word(), 0);
  must(try_move(a.qp, IBV_QPS_RTS));
  EXPECT_TRUE(completes(a.send_cq, 1));
  EXPECT_EQ(b.memory.word(), 42);
}

TEST_F(Draining, ResumesWithoutAnotherVerb) {
  must(try_move(a.qp, IBV_QPS_SQD));
  post_receive(b.qp, b.memory.sge(0, 8), 1);
  Work::send(a.memory.sge(0, 8)).post(a.qp);
  EXPECT_TRUE(stays_empty(b.receive_cq));
  must(try_move(a.qp, IBV_QPS_RTS));
  EXPECT_TRUE(completes(b.receive_cq, 1));
}

TEST_F(Draining, LetsThePathAndRetriesChange) {
  pair.reconnect([](ibv_qp_attr& set) { set.timeout = 0; });
  const auto redirect = [&](const PortAddress& destination) {
    ibv_qp_attr change{.ah_attr = device.path_to(destination)};
    must(try_move(a.qp, IBV_QPS_SQD));
    must(ibv_modify_qp(a.qp, &change, IBV_QP_AV));
    must(try_move(a.qp, IBV_QPS_RTS));
  };
  redirect({0x7777, {.raw = {0xfe, 0x80}}});
  Work(IBV_WR_RDMA_WRITE).id(1).post(a.qp);
  EXPECT_TRUE(stays_empty(a.send_cq));
  redirect(device.address());
  EXPECT_TRUE(completes(a.send_cq, 1));

  Work(IBV_WR_SEND).id(2).post(a.qp);
  ibv_qp_attr impatient{.rnr_retry = 0};
  must(try_move(a.qp, IBV_QPS_SQD));
  must(ibv_modify_qp(a.qp, &impatient, IBV_QP_RNR_RETRY));
  must(try_move(a.qp, IBV_QPS_RTS));
  EXPECT_TRUE(completes(a.send_cq, 2, IBV_WC_RNR_RETRY_EXC_ERR));
}

}  // namespace
}  // namespace verbatim::test
