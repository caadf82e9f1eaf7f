// Rules on control verbs, ports and devices.

#include "faults/fixture.h"

namespace verbatim::test {
namespace {

using Fail = FaultTest;

TEST_F(Fail, OnlyTheNthCallAndWithNoEffect) {
  add_rule("fail verb=ibv_modify_qp errno=EAGAIN nth=2");
  must(try_move(a.qp, IBV_QPS_SQD));
  EXPECT_EQ(try_move(a.qp, IBV_QPS_ERR), EAGAIN);
  EXPECT_EQ(state_of(a.qp), IBV_QPS_SQD);
  EXPECT_EQ(try_move(a.qp, IBV_QPS_RTS), 0);
  EXPECT_TRUE(is_logged("ibv_modify_qp failed with EAGAIN: fault rule 'fail verb=ibv_modify_qp"));
}

TEST_F(Fail, EachVerbInItsOwnConvention) {
  ibv_gid gid{};
  ibv_port_attr port{};
  ibv_cq_init_attr_ex cq{.cqe = 1};
  const auto gives_null = [](const void* result) {
    return result == nullptr && std::exchange(errno, 0) == EPERM;
  };
  add_rule("fail verb=any errno=EPERM");
  EXPECT_TRUE(gives_null(ibv_get_device_list(nullptr)));
  EXPECT_TRUE(gives_null(ibv_open_device(context->device)));
  EXPECT_TRUE(gives_null(ibv_alloc_pd(context)));
  EXPECT_TRUE(gives_null(ibv_reg_mr(pd, &gid, sizeof gid, 0)));
  EXPECT_TRUE(gives_null(ibv_create_cq(context, 1, nullptr, nullptr, 0)));
  EXPECT_TRUE(gives_null(ibv_create_cq_ex(context, &cq)));
  EXPECT_TRUE(gives_null(ibv_alloc_mw(pd, IBV_MW_TYPE_1)));
  EXPECT_EQ(ibv_query_port(context, kPort, &port), EPERM);
  EXPECT_EQ(ibv_query_gid(context, kPort, 0, &gid), -1);
  EXPECT_EQ(ibv_dereg_mr(b.memory.mr), EPERM);
  EXPECT_EQ(ibv_destroy_qp(b.qp), EPERM);
  EXPECT_EQ(ibv_close_device(context), -1);
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
}

class Outage : public FaultTest {
 protected:
  Outage() { pair.reconnect(give_up_soon); }

  ibv_port_state port_state() const {
    ibv_port_attr port{};
    must(ibv_query_port(context, kPort, &port));
    return port.state;
  }
};

TEST_F(Outage, APortGoesDownAtARequestAndComesBackWithTheRule) {
  add_rule("port-down op=write nth=2");
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(write()), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(await_event(context).event_type, IBV_EVENT_PORT_ERR);
  EXPECT_EQ(port_state(), IBV_PORT_DOWN);
  EXPECT_TRUE(is_logged("IBV_WC_RETRY_EXC_ERR: the sender's port is not active"));
  remove_rules();
  EXPECT_EQ(await_event(context).event_type, IBV_EVENT_PORT_ACTIVE);
  pair.reconnect();
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
}

TEST_F(Outage, AConnectionOutlastsAShortOne) {
  pair.reconnect([](ibv_qp_attr& attributes) { attributes.timeout = 22; });
  add_rule("port-down nth=1 for=20ms");
  a.memory.write(0, pattern(8));
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory.read(0, 8), pattern(8));
  EXPECT_EQ(await_event(context).event_type, IBV_EVENT_PORT_ERR);
  EXPECT_EQ(await_event(context).event_type, IBV_EVENT_PORT_ACTIVE);
}

TEST_F(Outage, ADeadDeviceFlushesAndRefusesButLetsGo) {
  post_receive(b.qp, b.memory.sge(0, 8), 1);
  ibv_pd* spare = ibv_alloc_pd(context);
  add_rule("kill-device nth=1");
  EXPECT_EQ(a.run(write()), IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(await_event(context).event_type, IBV_EVENT_DEVICE_FATAL);
  EXPECT_TRUE(completes(b.receive_cq, 1, IBV_WC_WR_FLUSH_ERR));
  EXPECT_EQ(try_move(a.qp, IBV_QPS_RESET), EIO);
  EXPECT_EQ(ibv_open_device(context->device), nullptr);
  EXPECT_EQ(errno, EIO);
  EXPECT_EQ(ibv_dealloc_pd(spare), 0);
  remove_rules();
  pair.reconnect();
  EXPECT_EQ(a.run(write()), IBV_WC_SUCCESS);
}

TEST_F(Outage, ThePeerOfADeadDeviceHearsNothing) {
  const Peer peer = Peer::spawn(
      [](const Channel& channel) {
        const Device own;
        const Endpoint end(own);
        channel.connect(end);
        EXPECT_EQ(await_event(own.context).event_type, IBV_EVENT_DEVICE_FATAL);
        channel.meet();
        channel.meet();
      },
      "--host doomed");
  const Endpoint end(device);
  const Work work = Work::write(end.memory.sge(0, 8), peer.connect(end));
  EXPECT_EQ(end.run(work), IBV_WC_SUCCESS);
  add_rule("kill-device host=doomed at=10ms");
  peer.meet();
  EXPECT_EQ(end.run(work), IBV_WC_RETRY_EXC_ERR);
  peer.meet();
}

}  // namespace
}  // namespace verbatim::test
