#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class QpAttributes : public DeviceTest {
 protected:
  /// The result of the step up to `state`, with attributes that `spoil` has changed.
  int step_up(ibv_qp_state state, const Pair::Adjust& spoil, int extra_mask = 0) const {
    ibv_qp_attr attributes = attributes_for(device, endpoint.address());
    const auto before = static_cast<ibv_qp_state>(state - 1);
    must(try_move(endpoint.qp, IBV_QPS_RESET));
    bring_up(endpoint.qp, attributes, before);
    attributes.qp_state = state;
    spoil(attributes);
    const int result =
        ibv_modify_qp(endpoint.qp, &attributes, required_mask(IBV_QPT_RC, state) | extra_mask);
    EXPECT_EQ(state_of(endpoint.qp), result == 0 ? state : before);
    return result;
  }

  Endpoint endpoint{device};
  ibv_qp_init_attr initial{.qp_context = this,
                           .send_cq = endpoint.send_cq,
                           .recv_cq = endpoint.receive_cq,
                           .cap = {100, 5, 3, 2, 0},
                           .qp_type = IBV_QPT_RC,
                           .sq_sig_all = 1};
};

TEST_F(QpAttributes, CreationReportsWhatItGranted) {
  const auto qp = own(ibv_create_qp(pd, &initial));
  EXPECT_EQ(initial.cap.max_send_wr, is_hostile() ? 100 : 128);
  EXPECT_EQ(initial.cap.max_recv_wr, is_hostile() ? 5 : 8);
  EXPECT_GE(initial.cap.max_send_sge, 3);
  EXPECT_GE(initial.cap.max_recv_sge, 2);
  EXPECT_GE(initial.cap.max_inline_data, is_hostile() ? 0 : 64);
  EXPECT_GT(qp->qp_num, 1) << "0 and 1 are the management QPs";
  EXPECT_LT(qp->qp_num, 0xff'ffff);
  EXPECT_EQ(qp->state, IBV_QPS_RESET);
  EXPECT_EQ(qp->qp_context, this);
  EXPECT_EQ(qp->pd, pd);
  EXPECT_EQ(qp->context, context);

  ibv_qp_attr attributes{};
  ibv_qp_init_attr queried{};
  must(ibv_query_qp(qp, &attributes, IBV_QP_CAP, &queried));
  EXPECT_EQ(std::memcmp(&queried.cap, &initial.cap, sizeof initial.cap), 0);
  EXPECT_EQ(std::memcmp(&attributes.cap, &initial.cap, sizeof initial.cap), 0);
  EXPECT_EQ(queried.qp_context, this);
  EXPECT_EQ(queried.send_cq, initial.send_cq);
  EXPECT_EQ(queried.recv_cq, initial.recv_cq);
  EXPECT_EQ(queried.qp_type, IBV_QPT_RC);
  EXPECT_EQ(queried.sq_sig_all, 1);
}

TEST_F(QpAttributes, CreationChecksTypeAndMask) {
  initial.qp_type = static_cast<ibv_qp_type>(77);
  EXPECT_EQ(refusal(ibv_create_qp(pd, &initial)), EINVAL);
  ibv_qp_init_attr_ex without_domain{
      .send_cq = endpoint.send_cq, .recv_cq = endpoint.send_cq, .qp_type = IBV_QPT_RC};
  EXPECT_EQ(refusal(ibv_create_qp_ex(context, &without_domain)), EINVAL);
}

TEST_F(QpAttributes, QueryReturnsWhatWasSet) {
  ibv_qp_attr set = attributes_for(device, {device.address(), 0x12'3456});
  set.path_mtu = IBV_MTU_512;
  set.rq_psn = 11;
  set.sq_psn = 12;
  set.qp_access_flags = IBV_ACCESS_REMOTE_READ;
  set.ah_attr.sl = 3;
  set.max_rd_atomic = 4;
  set.max_dest_rd_atomic = 8;
  set.min_rnr_timer = 13;
  set.timeout = 17;
  set.retry_cnt = 5;
  set.rnr_retry = 6;
  bring_up(endpoint.qp, set);
  const auto fields = [](const ibv_qp_attr& of) {
    return std::vector<uint32_t>{of.path_mtu,        of.rq_psn,
                                 of.sq_psn,          of.dest_qp_num,
                                 of.qp_access_flags, of.ah_attr.sl,
                                 of.ah_attr.dlid,    of.ah_attr.is_global,
                                 of.max_rd_atomic,   of.max_dest_rd_atomic,
                                 of.min_rnr_timer,   of.timeout,
                                 of.retry_cnt,       of.rnr_retry,
                                 of.port_num,        of.pkey_index};
  };
  EXPECT_EQ(fields(query(endpoint.qp)), fields(set));
  EXPECT_EQ(query(endpoint.qp).cur_qp_state, IBV_QPS_RTS);
}

TEST_F(QpAttributes, SequenceNumbersCountPackets) {
  const Pair pair(device, {}, [](ibv_qp_attr& set) { set.sq_psn = set.rq_psn = 0xff'ffff; });
  EXPECT_EQ(pair.a.run(Work::write(pair.a.memory.sge(0, 2049), pair.b.memory.remote())),
            IBV_WC_SUCCESS);
  EXPECT_EQ(query(pair.a.qp).sq_psn, 2);
  EXPECT_EQ(query(pair.b.qp).rq_psn, 2);
}

TEST_F(QpAttributes, SequenceNumbersAreCutTo24Bits) {
  const Pair pair(device, {}, [](ibv_qp_attr& set) {
    set.sq_psn = 0x1100'0005;
    set.rq_psn = 0x2200'0005;
  });
  EXPECT_EQ(pair.a.run(Work::write(pair.a.memory.sge(0, 8), pair.b.memory.remote())),
            IBV_WC_SUCCESS);
}

TEST_F(QpAttributes, ValuesOutOfRangeAreRefused) {
  using Set = ibv_qp_attr;
  const int pkeys = device.port.pkey_tbl_len;
  const int gids = device.port.gid_tbl_len;
  const std::vector<std::pair<ibv_qp_state, Pair::Adjust>> mistakes = {
      {IBV_QPS_INIT, [](Set& set) { set.port_num = 0; }},
      {IBV_QPS_INIT, [](Set& set) { set.port_num = 2; }},
      {IBV_QPS_INIT, [&](Set& set) { set.pkey_index = pkeys; }},
      {IBV_QPS_RTR, [](Set& set) { set.path_mtu = static_cast<ibv_mtu>(0); }},
      {IBV_QPS_RTR, [](Set& set) { set.path_mtu = static_cast<ibv_mtu>(6); }},
      {IBV_QPS_RTR, [](Set& set) { set.dest_qp_num = 1U << 24; }},
      {IBV_QPS_RTR, [](Set& set) { set.min_rnr_timer = 32; }},
      {IBV_QPS_RTR, [&](Set& set) { set.max_dest_rd_atomic = limits.max_qp_rd_atom + 1; }},
      {IBV_QPS_RTR, [](Set& set) { set.ah_attr.port_num = 2; }},
      {IBV_QPS_RTR,
       [&](Set& set) { set.ah_attr.is_global = 1, set.ah_attr.grh.sgid_index = gids; }},
      {IBV_QPS_RTS, [](Set& set) { set.timeout = 32; }},
      {IBV_QPS_RTS, [](Set& set) { set.retry_cnt = 8; }},
      {IBV_QPS_RTS, [](Set& set) { set.rnr_retry = 8; }},
      {IBV_QPS_RTS, [&](Set& set) { set.max_rd_atomic = limits.max_qp_init_rd_atom + 1; }},
  };
  for (size_t i = 0; i < mistakes.size(); ++i) {
    EXPECT_EQ(step_up(mistakes[i].first, mistakes[i].second), EINVAL) << "mistake " << i;
  }
}

TEST_F(QpAttributes, LocalWriteIsAcceptedAmongTheAccessFlags) {
  EXPECT_EQ(step_up(IBV_QPS_INIT, [](ibv_qp_attr& set) { set.qp_access_flags = kFullAccess; }), 0);
}

TEST_F(QpAttributes, RoceNeedsAGlobalHeader) {
  EXPECT_EQ(step_up(IBV_QPS_RTR, [](ibv_qp_attr& set) { set.ah_attr.is_global = 0; }),
            device.is_roce() ? EINVAL : 0);
}

TEST_F(QpAttributes, ThereIsNoAlternatePath) {
  const auto add_path = [](ibv_qp_attr& set) {
    set.alt_ah_attr = set.ah_attr;
    set.alt_port_num = kPort;
  };
  EXPECT_NE(step_up(IBV_QPS_RTR, add_path, IBV_QP_ALT_PATH), 0);
}

TEST_F(QpAttributes, ARefusedChangeChangesNothing) {
  endpoint.connect(endpoint.address());
  ibv_qp_attr change{.qp_access_flags = 0, .min_rnr_timer = 32};
  EXPECT_EQ(ibv_modify_qp(endpoint.qp, &change, IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER),
            EINVAL);
  EXPECT_EQ(query(endpoint.qp).qp_access_flags, kRemoteAccess);
  EXPECT_EQ(endpoint.run(Work::write(endpoint.memory.sge(0, 8), endpoint.memory.remote(8))),
            IBV_WC_SUCCESS);
}

TEST_F(QpAttributes, EveryGidCarriesTraffic) {
  for (int index = 0; index < device.gid_count(); ++index) {
    const Pair pair(device, {}, [&](ibv_qp_attr& set) {
      set.ah_attr.is_global = 1;
      set.ah_attr.grh.sgid_index = index;
      must(ibv_query_gid(context, kPort, index, &set.ah_attr.grh.dgid));
    });
    EXPECT_EQ(pair.a.run(Work::write(pair.a.memory.sge(0, 8), pair.b.memory.remote())),
              IBV_WC_SUCCESS)
        << index;
  }
}

}  // namespace
}  // namespace verbatim::test
