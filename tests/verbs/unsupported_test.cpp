#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

using Unsupported = PairTest;

TEST_F(Unsupported, Importing) {
  EXPECT_EQ(refusal(ibv_import_device(context->cmd_fd)), EOPNOTSUPP);
  EXPECT_EQ(refusal(ibv_import_pd(context, pd->handle)), EOPNOTSUPP);
  EXPECT_EQ(refusal(ibv_import_mr(pd, a.memory.mr->handle)), EOPNOTSUPP);
  EXPECT_EQ(refusal(ibv_import_dm(context, 0)), EOPNOTSUPP);
}

TEST_F(Unsupported, DmaBuffers) {
  EXPECT_EQ(refusal(ibv_reg_dmabuf_mr(pd, 0, kPage, 0, -1, 0)), EOPNOTSUPP);
}

TEST_F(Unsupported, RawPacketsFlowsAndWorkQueues) {
  ibv_qp_init_attr raw{.send_cq = a.send_cq,
                       .recv_cq = a.send_cq,
                       .cap = {1, 1, 1, 1},
                       .qp_type = IBV_QPT_RAW_PACKET};
  EXPECT_EQ(refusal(ibv_create_qp(pd, &raw)), EOPNOTSUPP);

  ibv_flow_attr flow{.size = sizeof flow, .port = kPort};
  errno = 0;
  EXPECT_EQ(ibv_create_flow(a.qp, &flow), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);

  ibv_wq_init_attr queue{.max_wr = 1, .max_sge = 1, .pd = pd, .cq = a.send_cq};
  errno = 0;
  EXPECT_EQ(ibv_create_wq(context, &queue), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
}

TEST_F(Unsupported, EnhancedConnectionEstablishment) {
  ibv_ece ece{};
  EXPECT_EQ(ibv_query_ece(a.qp, &ece), EOPNOTSUPP);
  EXPECT_EQ(ibv_set_ece(a.qp, &ece), EOPNOTSUPP);
}

TEST_F(Unsupported, TagMatching) {
  ibv_srq_init_attr_ex initial{.attr = {.max_wr = 16, .max_sge = 1},
                               .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                            IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
                               .srq_type = IBV_SRQT_TM,
                               .pd = pd,
                               .cq = a.receive_cq,
                               .tm_cap = {1, 1}};
  EXPECT_EQ(refusal(ibv_create_srq_ex(context, &initial)), EOPNOTSUPP);
}

TEST_F(Unsupported, RateLimits) {
  ibv_qp_rate_limit_attr limit{.rate_limit = 1000};
  EXPECT_EQ(ibv_modify_qp_rate_limit(a.qp, &limit), EOPNOTSUPP);
}

TEST_F(Unsupported, ModerationCountersAndNullRegions) {
  ibv_modify_cq_attr moderation{IBV_CQ_ATTR_MODERATE, {1, 1}};
  EXPECT_EQ(ibv_modify_cq(a.send_cq, &moderation), EOPNOTSUPP);
  EXPECT_EQ(extended.cq_mod_caps.max_cq_count, 0);
  EXPECT_EQ(refusal(ibv_alloc_null_mr(pd)), EOPNOTSUPP);
  ibv_counters_init_attr counters{};
  errno = 0;
  EXPECT_EQ(ibv_create_counters(context, &counters), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
}

TEST_F(Unsupported, Segmentation) {
  const Pair ud(device, {.type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_SEND});
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(ud.a.qp);
  ibv_wr_start(qp);
  ibv_wr_send_tso(qp, a.memory.data(), 8, 8);
  EXPECT_EQ(ibv_wr_complete(qp), EOPNOTSUPP);
}

}  // namespace
}  // namespace verbatim::test
