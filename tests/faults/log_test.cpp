// Each mistake is made for real, and the log must name it with the right numbers.

#include <sys/mman.h>

#include "faults/fixture.h"

namespace verbatim::test {
namespace {

class Log : public FaultTest {
 protected:
  /// Whether the request from `a` fails for that reason. The pair is then connected again.
  testing::AssertionResult explains(const Work& work, const std::string& status,
                                    const std::string& cause) {
    if (a.run(work) == IBV_WC_SUCCESS) return testing::AssertionFailure() << "it succeeded";
    testing::AssertionResult result = is_logged("failed with IBV_WC_" + status + ": " + cause);
    while (is_readable(context->async_fd)) await_event(context);
    pair.reconnect();
    return result;
  }

  /// Connects the pair with a mistake in the attributes of one end.
  void connect_wrongly(const Endpoint& wrong, const Pair::Adjust& mistake) const {
    for (const auto& [end, peer] : {std::pair(&a, &b), std::pair(&b, &a)}) {
      ibv_qp_attr attributes = attributes_for(device, peer->address());
      give_up_soon(attributes);
      if (end == &wrong) mistake(attributes);
      must(try_move(end->qp, IBV_QPS_RESET));
      bring_up(end->qp, attributes);
    }
  }

  Work write_to(Remote remote) const { return Work::write(a.memory.sge(0, 16), remote); }
  static std::string rkey(const Region& region) { return "rkey " + hex(region.mr->rkey); }
};

TEST_F(Log, Bounds) {
  const Region page(pd);
  const std::string covers =
      rkey(page) + " covers 4096 bytes at " + hex(page.address()) + "; this Write ";
  EXPECT_TRUE(
      explains(write_to(page.remote(4088)), "REM_ACCESS_ERR", covers + "ends 8 bytes past it"));
  EXPECT_TRUE(is_logged(name_of(b) + ": it refused a Write of 16 bytes from " + name_of(a) +
                        ", and stopped: " + covers));
  EXPECT_TRUE(explains(write_to(page.remote(-1)), "REM_ACCESS_ERR",
                       covers + "starts at " + hex(page.address() - 1) + ", 1 byte before it"));
  EXPECT_TRUE(explains(write_to(page.remote(5000)), "REM_ACCESS_ERR",
                       covers + "starts at " + hex(page.address(5000)) + ", 904 bytes past it"));
  EXPECT_TRUE(explains(Work::write(page.sge(4000, 100), b.memory.remote()), "LOC_PROT_ERR",
                       "lkey " + hex(page.mr->lkey) + " covers 4096 bytes at " +
                           hex(page.address()) + "; this Write ends 4 bytes past it"));
}

TEST_F(Log, Keys) {
  const Remote gone = Region(pd).remote();
  EXPECT_TRUE(
      explains(write_to(gone), "REM_ACCESS_ERR", "rkey " + hex(gone.rkey) + " names nothing"));
  const ibv_mr& mr = *b.memory.mr;
  EXPECT_TRUE(
      explains(write_to({b.memory.address(), mr.lkey}), "REM_ACCESS_ERR",
               "rkey " + hex(mr.lkey) + " is really a region's lkey; its rkey is " + hex(mr.rkey)));
  EXPECT_TRUE(
      explains(Work::write({b.memory.address(), 8, mr.rkey}, b.memory.remote()), "LOC_PROT_ERR",
               "lkey " + hex(mr.rkey) + " is really a region's rkey; its lkey is " + hex(mr.lkey)));
  const auto other = own(ibv_alloc_pd(context));
  const Region foreign(other);
  EXPECT_TRUE(explains(write_to(foreign.remote()), "REM_ACCESS_ERR",
                       rkey(foreign) + " is in another protection domain"));
}

TEST_F(Log, Access) {
  const Region read_only(pd, kPage, IBV_ACCESS_REMOTE_READ);
  EXPECT_TRUE(explains(write_to(read_only.remote()), "REM_ACCESS_ERR",
                       rkey(read_only) + " lacks IBV_ACCESS_REMOTE_WRITE"));
  EXPECT_TRUE(explains(Work::read(read_only.sge(0, 8), b.memory.remote()), "LOC_PROT_ERR",
                       "lkey " + hex(read_only.mr->lkey) + " lacks IBV_ACCESS_LOCAL_WRITE"));
  connect_wrongly(b, [](ibv_qp_attr& wrong) { wrong.qp_access_flags = 0; });
  EXPECT_TRUE(explains(write(), "REM_INV_REQ_ERR",
                       "the qp_access_flags of " + name_of(b) + " lack IBV_ACCESS_REMOTE_WRITE"));
  connect_wrongly(b, [](ibv_qp_attr& wrong) { wrong.max_dest_rd_atomic = 0; });
  EXPECT_TRUE(explains(Work::read(a.memory.sge(0, 8), b.memory.remote()), "REM_INV_REQ_ERR",
                       name_of(b) + " has max_dest_rd_atomic 0"));
}

TEST_F(Log, UnmappedMemory) {
  const Region on_demand(pd, kPage, kFullAccess | IBV_ACCESS_ON_DEMAND);
  must(mprotect(on_demand.data(), kPage, PROT_NONE));
  EXPECT_TRUE(
      explains(write_to(on_demand.remote()), "REM_ACCESS_ERR",
               "the remote memory is registered, but its owner has unmapped or protected it"));
}

TEST_F(Log, Windows) {
  const Region page(pd, kPage, kFullAccess | IBV_ACCESS_MW_BIND);
  const Region plain(pd);
  const auto window = own(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
  const uint32_t key = ibv_inc_rkey(window->rkey);
  const auto bind = [&](const Region& region, uint64_t length) {
    return Work::bind(window, key, {region.mr, region.address(), length, IBV_ACCESS_REMOTE_WRITE});
  };
  EXPECT_TRUE(explains(write_to({page.address(), window->rkey}), "REM_ACCESS_ERR",
                       "rkey " + hex(window->rkey) + " names a window that is not bound"));
  EXPECT_TRUE(explains(bind(plain, 8), "MW_BIND_ERR",
                       "the region's " + rkey(plain) + " lacks IBV_ACCESS_MW_BIND"));
  EXPECT_TRUE(explains(bind(page, 4100), "MW_BIND_ERR",
                       "the region's " + rkey(page) + " covers 4096 bytes at " +
                           hex(page.address()) + "; this Bind ends 4 bytes past it"));
  ASSERT_EQ(a.run(bind(page, 64)), IBV_WC_SUCCESS);
  EXPECT_TRUE(explains(
      write_to({page.address(), key}), "REM_ACCESS_ERR",
      "rkey " + hex(key) + " names a type 2 window that works only through " + name_of(a)));
  EXPECT_TRUE(explains(
      write_to({page.address(), window->rkey}), "REM_ACCESS_ERR",
      "rkey " + hex(window->rkey) + " is not its window's present key, which is " + hex(key)));
  EXPECT_TRUE(explains(bind(page, 64), "MW_BIND_ERR",
                       "the window's rkey " + hex(window->rkey) + " is still bound"));
  EXPECT_TRUE(explains(Work::invalidate(page.mr->rkey), "MW_BIND_ERR",
                       rkey(page) + " names a region, and this needs a type 2 window"));
}

TEST_F(Log, Lengths) {
  post_receive(b.qp, b.memory.sge(0, 10));
  EXPECT_TRUE(explains(send(16), "REM_INV_REQ_ERR",
                       "the receive has room for 10 bytes, which is 6 too few"));
  EXPECT_TRUE(is_logged(name_of(b) + ": the receive for a Send of 16 bytes from " + name_of(a) +
                        " failed with IBV_WC_LOC_LEN_ERR"));
  post_receive(b.qp, {b.memory.address(), 8, 0x1234});
  EXPECT_TRUE(explains(send(), "REM_OP_ERR", "the receive's lkey 0x1234 names nothing"));
  EXPECT_TRUE(explains(Work::fetch_add(a.memory.sge(0, 4), b.memory.remote(), 1), "LOC_LEN_ERR",
                       "an atomic's scatter list must hold exactly 8 bytes"));
  EXPECT_TRUE(explains(Work::fetch_add(a.memory.sge(0, 8), b.memory.remote(4), 1),
                       "REM_INV_REQ_ERR",
                       "the word at " + hex(b.memory.address(4)) + " is not aligned"));
}

TEST_F(Log, Connections) {
  const auto times_out = [&](const Endpoint& end, const std::string& cause,
                             const Pair::Adjust& mistake) {
    connect_wrongly(end, mistake);
    return explains(write(), "RETRY_EXC_ERR", cause);
  };
  const auto astray = [](ibv_qp_attr& wrong) {
    wrong.ah_attr.dlid = 99;
    wrong.ah_attr.grh.dgid.raw[15] = 99;
  };
  const std::string nowhere = device.is_roce() ? "GID ::ffff:127.0.0.99" : "LID 99";
  const uint32_t psn = attributes_for(device, b.address()).rq_psn;
  EXPECT_TRUE(times_out(a, "no active port is reached at " + nowhere, astray));
  EXPECT_TRUE(times_out(b, name_of(b) + " sends its answers to " + nowhere, astray));
  EXPECT_TRUE(times_out(a, "it has PSN 0x77, and " + name_of(b) + " expects " + hex(psn),
                        [](ibv_qp_attr& wrong) { wrong.sq_psn = 0x77; }));
  EXPECT_TRUE(
      times_out(a, "QP 0x7 does not exist", [](ibv_qp_attr& wrong) { wrong.dest_qp_num = 7; }));
  EXPECT_TRUE(times_out(b, name_of(b) + " is connected to QP 0x7 instead",
                        [](ibv_qp_attr& wrong) { wrong.dest_qp_num = 7; }));
  const Endpoint datagrams(device, {.type = IBV_QPT_UD});
  EXPECT_TRUE(times_out(a, name_of(datagrams) + " is a UD QP",
                        [&](ibv_qp_attr& wrong) { wrong.dest_qp_num = datagrams.qp->qp_num; }));
  pair.reconnect(give_up_soon);
  must(try_move(b.qp, IBV_QPS_RESET));
  EXPECT_TRUE(explains(write(), "RETRY_EXC_ERR", name_of(b) + " is in the state RESET"));
}

TEST_F(Log, Partitions) {
  if (device.is_roce()) GTEST_SKIP() << "RoCE has one P_Key";
  pair.reconnect([](ibv_qp_attr& limited) {
    give_up_soon(limited);
    limited.pkey_index = 1;
  });
  EXPECT_TRUE(
      explains(write(), "RETRY_EXC_ERR", "it has P_Key 0x7fff and " + name_of(b) + " has 0x7fff"));
}

TEST_F(Log, APeerOnAnotherHostAndThenDead) {
  Peer peer = Peer::spawn(
      [](const Channel& channel) {
        const Device own;
        const Endpoint end(own);
        channel.send(end.address());
        channel.meet();
      },
      "--host far");
  const auto far = peer.receive<QpAddress>();
  const std::string name = "QP " + hex(far.number);
  connect_wrongly(a, [&](ibv_qp_attr& wrong) { wrong.dest_qp_num = far.number; });
  EXPECT_TRUE(explains(write(), "RETRY_EXC_ERR", "it was sent to "));
  EXPECT_TRUE(
      is_logged(", but " + name + " is at " +
                (device.is_roce() ? "GID ::ffff:127.0.0." + std::to_string(far.port.gid.raw[15])
                                  : "LID " + std::to_string(far.port.lid))));
  peer.kill();
  connect_wrongly(a, [&](ibv_qp_attr& wrong) {
    wrong.dest_qp_num = far.number;
    wrong.ah_attr = device.path_to(far.port);
  });
  EXPECT_TRUE(
      explains(write(), "RETRY_EXC_ERR",
               "process " + std::to_string(peer.pid()) + ", which owned " + name + ", has gone"));
}

TEST_F(Log, WhatTheBrokerExecutes) {
  // The request is parked, and nothing here polls before the log has it.
  pair.reconnect([](ibv_qp_attr& attributes) {
    attributes.rnr_retry = 2;
    attributes.min_rnr_timer = 20;
  });
  send().post(a.qp);
  EXPECT_TRUE(is_logged("IBV_WC_RNR_RETRY_EXC_ERR: " + name_of(b) + " has no receive posted"));
  pair.reconnect();
  send().post(a.qp);
  EXPECT_TRUE(
      is_logged("has waited a second, and has no limit: " + name_of(b) + " has no receive"));
}

TEST_F(Log, Flushes) {
  const std::string flushed = " fail with IBV_WC_WR_FLUSH_ERR from here on: ";
  post_receive(a.qp, a.memory.sge(0, 8));
  post_receive(b.qp, b.memory.sge(0, 8));
  ASSERT_EQ(a.run(write_to({})), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(raises(IBV_EVENT_QP_ACCESS_ERR, b.qp));
  EXPECT_TRUE(is_logged(name_of(a) + ": its receives" + flushed +
                        "an earlier request failed with IBV_WC_REM_ACCESS_ERR"));
  EXPECT_TRUE(is_logged(name_of(b) + ": its receives" + flushed + "it refused a request"));
  pair.reconnect();
  must(try_move(a.qp, IBV_QPS_ERR));
  EXPECT_EQ(a.run(write()), IBV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(is_logged(name_of(a) + ": its sends" + flushed + "ibv_modify_qp put it"));
}

TEST_F(Log, AnOverrun) {
  const Pair tight(device, {.cq_entries = 3});
  for (int i = 0; i < 4; ++i)
    Work::write(tight.a.memory.sge(0, 8), b.memory.remote()).post(tight.a.qp);
  EXPECT_TRUE(raises(IBV_EVENT_CQ_ERR, tight.a.send_cq));
  EXPECT_TRUE(raises(IBV_EVENT_QP_FATAL, tight.a.qp));
  EXPECT_TRUE(is_logged("a completion was lost: its send CQ has overrun, with all 3 entries"));
}

TEST_F(Log, RefusedVerbs) {
  EXPECT_EQ(ibv_import_pd(context, 1), nullptr);
  EXPECT_TRUE(is_logged("ibv_import_pd failed with EOPNOTSUPP: the device does not have this"));
  const auto window = own(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
  ibv_mw_bind zero_based{.bind_info = {.mw_access_flags = IBV_ACCESS_ZERO_BASED}};
  EXPECT_EQ(ibv_bind_mw(a.qp, window, &zero_based), EINVAL);
  EXPECT_TRUE(is_logged("ibv_bind_mw failed with EINVAL: a type 1 window cannot be zero-based"));
  EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY);
  EXPECT_TRUE(is_logged("ibv_dealloc_pd failed with EBUSY: the object is still in use"));
  EXPECT_EQ(send(100).with(IBV_SEND_INLINE).try_post(a.qp), EINVAL);
  EXPECT_TRUE(is_logged(name_of(a) + " has max_inline_data 64, and the request has 100 bytes"));
  EXPECT_EQ(Work(IBV_WR_SEND, {5, a.memory.sge(0, 1)}).try_post(a.qp), EINVAL);
  EXPECT_TRUE(is_logged(name_of(a) + " has max_send_sge 4, and the request has 5"));
  while (write().unsignaled().try_post(a.qp) == 0) continue;
  EXPECT_TRUE(
      is_logged("ibv_post_send failed with ENOMEM: " + name_of(a) + " has all of its 64 sends"));
  while (try_receive(b.qp, {}) == 0) continue;
  EXPECT_TRUE(is_logged("ibv_post_recv failed with ENOMEM: the queue has all of its 64 receives"));
  const Endpoint fresh(device, {.send_ops = IBV_QP_EX_WITH_SEND});
  EXPECT_EQ(try_receive(fresh.qp, {}), EINVAL);
  EXPECT_TRUE(
      is_logged(name_of(fresh) + " is in the state RESET, and receives need at least INIT"));
  ibv_qp_ex* builder = ibv_qp_to_qp_ex(fresh.qp);
  ibv_wr_start(builder);
  ibv_wr_send(builder);
  EXPECT_EQ(ibv_wr_complete(builder), EINVAL);
  EXPECT_TRUE(is_logged("ibv_wr_complete failed with EINVAL: " + name_of(fresh) +
                        " is in the state RESET"));
  EXPECT_EQ(try_move(fresh.qp, IBV_QPS_RTS), EINVAL);
  EXPECT_TRUE(is_logged("a QP cannot go from RESET to RTS"));
  ibv_qp_attr attributes = attributes_for(device, b.address());
  attributes.qp_state = IBV_QPS_INIT;
  EXPECT_EQ(ibv_modify_qp(fresh.qp, &attributes, IBV_QP_STATE | IBV_QP_PORT), EINVAL);
  EXPECT_TRUE(
      is_logged("from RESET to INIT the mask needs IBV_QP_ACCESS_FLAGS, IBV_QP_PKEY_INDEX"));
}

using DatagramLog = DatagramFaultTest;

TEST_F(DatagramLog, Drops) {
  const std::string dropped =
      name_of(a) + ": a Send of 8 bytes to " + name_of(b) + " was dropped: ";
  EXPECT_EQ(a.run(datagram()), IBV_WC_SUCCESS);
  EXPECT_TRUE(is_logged(dropped + name_of(b) + " has no receive posted"));
  EXPECT_EQ(a.run(send().to(ah, b.qp->qp_num, 0x11)), IBV_WC_SUCCESS);
  EXPECT_TRUE(
      is_logged(dropped + "it has Q_Key 0x11, and " + name_of(b) + " expects " + hex(kQKey)));
  post_receive(b.qp, b.memory.sge(0, 8));
  EXPECT_EQ(a.run(datagram()), IBV_WC_SUCCESS);
  EXPECT_TRUE(is_logged("room for 8 bytes, which is 40 too few, since a UD receive sets 40 aside"));
  EXPECT_EQ(a.run(datagram(4097)), IBV_WC_LOC_LEN_ERR);
  EXPECT_TRUE(is_logged("this QP's longest message is 4096 bytes"));
}

TEST_F(DatagramLog, RepeatsAreCounted) {
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(a.run(datagram()), IBV_WC_SUCCESS);
  EXPECT_TRUE(is_logged(" more times)"));
}

}  // namespace
}  // namespace verbatim::test
