#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class Errors : public PairTest {
 protected:
  Errors() { a.memory.write(0, pattern(kPage)); }

  /// One request of each kind that names remote memory.
  std::vector<Work> accesses(Remote target) const {
    const ibv_sge local = a.memory.sge(0, 8);
    return {Work::write(local, target), Work::write(local, target).immediate(1),
            Work::read(local, target), Work::fetch_add(local, target, 1),
            Work::compare_swap(local, target, 0, 1)};
  }

  void expect_all_denied(Remote target, const Here& where = Here::current()) const {
    for (const Work& work : accesses(target)) {
      post_receive(b.qp, b.memory.sge(0, 0));
      EXPECT_TRUE(is_denied(pair, work)) << describe(where) << ", opcode " << work.wr.opcode;
    }
    EXPECT_EQ(a.memory.read(0, kPage), pattern(kPage));
  }

  /// Scatter entries that the device may not even read.
  std::vector<ibv_sge> unreadable() const {
    const ibv_sge good = a.memory.sge(0, 8);
    return {{good.addr, 8, 0},
            {good.addr, 8, ~0U},
            {good.addr, 8, good.lkey ^ 1},
            {good.addr, 8, a.memory.mr->rkey},
            {good.addr - 1, 8, good.lkey},
            {-4UL, 8, good.lkey},
            a.memory.sge(a.memory.size() - 7, 8),
            foreign.sge(0, 8)};
  }

  Owned<ibv_pd> other_domain = own(ibv_alloc_pd(context));
  Region foreign{other_domain};
};

TEST_F(Errors, AWrongRemoteKeyIsDenied) {
  for (const uint32_t key : {0U, ~0U, b.memory.mr->rkey ^ 1, b.memory.mr->lkey}) {
    expect_all_denied({b.memory.address(), key});
  }
  EXPECT_TRUE(is_untouched(b.memory));
}

TEST_F(Errors, ARegionOfAnotherDomainIsDenied) {
  expect_all_denied(foreign.remote());
  EXPECT_TRUE(is_untouched(foreign));
}

TEST_F(Errors, AccessOutsideARegionIsDenied) {
  const auto mr = own(ibv_reg_mr(pd, b.memory.data() + 64, 60, kFullAccess));
  expect_all_denied({b.memory.address(56), mr->rkey});
  expect_all_denied({b.memory.address(120), mr->rkey});
  expect_all_denied({-8UL, mr->rkey});
  EXPECT_TRUE(is_untouched(b.memory));
}

TEST_F(Errors, EachOperationNeedsItsOwnRightOnTheRegion) {
  const std::vector<unsigned> rights = {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE,
                                        IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_ATOMIC,
                                        IBV_ACCESS_REMOTE_ATOMIC};
  for (size_t i = 0; i < rights.size(); ++i) {
    const Region with(pd, kPage, IBV_ACCESS_LOCAL_WRITE | rights[i]);
    const Region without(pd, kPage, kFullAccess & ~rights[i]);
    post_receive(b.qp, b.memory.sge(0, 0));
    post_receive(b.qp, b.memory.sge(0, 0));
    EXPECT_EQ(a.run(accesses(with.remote())[i]), IBV_WC_SUCCESS) << i;
    EXPECT_TRUE(is_denied(pair, accesses(without.remote())[i])) << i;
    EXPECT_TRUE(is_untouched(without));
  }
}

TEST_F(Errors, AnOperationThatTheQpDoesNotAllowIsAnInvalidRequest) {
  for (const Work& work : accesses(b.memory.remote())) {
    pair.reconnect([](ibv_qp_attr& set) { set.qp_access_flags = 0; });
    EXPECT_EQ(a.run(work), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_TRUE(raises(IBV_EVENT_QP_REQ_ERR, b.qp));
  }
  EXPECT_TRUE(is_untouched(b.memory));
}

TEST_F(Errors, AReadNeedsResponderResources) {
  pair.reconnect([](ibv_qp_attr& set) { set.max_dest_rd_atomic = 0; });
  EXPECT_EQ(a.run(Work::read(a.memory.sge(0, 8), b.memory.remote())), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(raises(IBV_EVENT_QP_REQ_ERR, b.qp));
}

TEST_F(Errors, AccessIsRevokedOnALiveQp) {
  const Work write = Work::write(a.memory.sge(0, 8), b.memory.remote());
  EXPECT_EQ(a.run(write), IBV_WC_SUCCESS);
  ibv_qp_attr change{.qp_access_flags = IBV_ACCESS_REMOTE_READ};
  must(ibv_modify_qp(b.qp, &change, IBV_QP_ACCESS_FLAGS));
  EXPECT_EQ(a.run(write), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(raises(IBV_EVENT_QP_REQ_ERR, b.qp));
}

TEST_F(Errors, ABadSourceStopsOnlyTheRequester) {
  for (const ibv_sge& source : unreadable()) {
    for (const Work& work : {Work::send(source), Work::write(source, b.memory.remote())}) {
      post_receive(b.qp, b.memory.sge(0, 8));
      EXPECT_EQ(a.run(work), IBV_WC_LOC_PROT_ERR);
      EXPECT_EQ(state_of(a.qp), IBV_QPS_ERR);
      EXPECT_EQ(state_of(b.qp), IBV_QPS_RTS);
      EXPECT_FALSE(poll_one(b.receive_cq));
      pair.reconnect();
    }
  }
  EXPECT_TRUE(is_untouched(b.memory));
}

TEST_F(Errors, ABadDestinationFailsAFetch) {
  const Region read_only(pd, kPage, 0);
  std::vector<ibv_sge> targets = unreadable();
  targets.push_back(read_only.sge(0, 8));
  b.memory.word() = 42;
  for (const ibv_sge& target : targets) {
    for (const Work& work :
         {Work::read(target, b.memory.remote()), Work::fetch_add(target, b.memory.remote(), 0)}) {
      EXPECT_EQ(a.run(work), IBV_WC_LOC_PROT_ERR);
      pair.reconnect();
    }
  }
  EXPECT_TRUE(is_untouched(read_only));
  EXPECT_TRUE(is_untouched(foreign));
}

TEST_F(Errors, ABadReceiveBufferStopsBothSides) {
  const Region read_only(pd, kPage, 0);
  std::vector<ibv_sge> targets = unreadable();
  targets.push_back(read_only.sge(0, 8));
  for (const ibv_sge& target : targets) {
    post_receive(b.qp, target, 1);
    post_receive(b.qp, b.memory.sge(0, 8), 2);
    EXPECT_EQ(a.run(Work::send(a.memory.sge(0, 8))), IBV_WC_REM_OP_ERR);
    EXPECT_TRUE(completes(b.receive_cq, 1, IBV_WC_LOC_PROT_ERR));
    EXPECT_TRUE(completes(b.receive_cq, 2, IBV_WC_WR_FLUSH_ERR));
    pair.reconnect();
  }
  EXPECT_TRUE(is_untouched(read_only));
}

TEST_F(Errors, AReceiveFailsIfItsRegionHasGone) {
  post_receive(b.qp, b.memory.sge(0, 8), 1);
  b.memory.mr.reset();
  EXPECT_EQ(a.run(Work::send(a.memory.sge(0, 8))), IBV_WC_REM_OP_ERR);
  EXPECT_TRUE(completes(b.receive_cq, 1, IBV_WC_LOC_PROT_ERR));
  EXPECT_TRUE(is_untouched(b.memory));
}

TEST_F(Errors, AShortReceiveIsNotOverrun) {
  post_receive(b.qp, b.memory.sge(0, 8), 1);
  EXPECT_EQ(a.run(Work::send(a.memory.sge(0, 9))), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(completes(b.receive_cq, 1, IBV_WC_LOC_LEN_ERR));
  EXPECT_EQ(b.memory.word(8), 0);
  EXPECT_EQ(state_of(b.qp), IBV_QPS_ERR);
}

TEST_F(Errors, CompleteEvenIfUnsignaledAndFlushBothQueuePairs) {
  post_receive(a.qp, a.memory.sge(0, 8), 10);
  post_receive(b.qp, b.memory.sge(0, 8), 20);
  Work::write(a.memory.sge(0, 8), b.memory.remote()).id(1).post(a.qp);
  Work::write(a.memory.sge(0, 8), foreign.remote()).id(2).unsignaled().post(a.qp);
  Work::write(a.memory.sge(0, 8), b.memory.remote(8)).id(3).unsignaled().post(a.qp);
  EXPECT_TRUE(completes(a.send_cq, 1));
  EXPECT_TRUE(completes(a.send_cq, 2, IBV_WC_REM_ACCESS_ERR));
  EXPECT_TRUE(completes(a.send_cq, 3, IBV_WC_WR_FLUSH_ERR));
  EXPECT_TRUE(completes(a.receive_cq, 10, IBV_WC_WR_FLUSH_ERR));
  EXPECT_TRUE(completes(b.receive_cq, 20, IBV_WC_WR_FLUSH_ERR));
  EXPECT_TRUE(raises(IBV_EVENT_QP_ACCESS_ERR, b.qp));
  EXPECT_EQ(state_of(a.qp), IBV_QPS_ERR);
  EXPECT_EQ(state_of(b.qp), IBV_QPS_ERR);
  EXPECT_EQ(b.memory.word(8), 0);
}

TEST_F(Errors, LengthsThatOverflowAreRefused) {
  const ibv_sge half = a.memory.sge(0, 0x8000'0004);
  EXPECT_EQ(a.run(Work(IBV_WR_RDMA_WRITE, {half, half}, b.memory.remote())), IBV_WC_LOC_LEN_ERR);
  EXPECT_TRUE(is_untouched(b.memory));
}

class Unreliable : public PairTest {
 protected:
  Unreliable() : PairTest({.type = IBV_QPT_UC}) { a.memory.word() = 42; }
};

TEST_F(Unreliable, DropsWhatItCannotPlaceAndCarriesOn) {
  EXPECT_EQ(a.run(Work::send(a.memory.sge(0, 8))), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(Work::write(a.memory.sge(0, 8), {b.memory.address(), 0})), IBV_WC_SUCCESS);
  post_receive(b.qp, b.memory.sge(0, 8), 1);
  EXPECT_TRUE(stays_empty(b.receive_cq));
  EXPECT_TRUE(is_untouched(b.memory));
  EXPECT_EQ(a.run(Work::send(a.memory.sge(0, 8))), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(b.receive_cq, 1));
  b.qp.reset();
  EXPECT_EQ(a.run(Work::send(a.memory.sge(0, 8))), IBV_WC_SUCCESS);
}

TEST_F(Unreliable, ALocalErrorStopsOnlyTheSendQueue) {
  post_receive(a.qp, a.memory.sge(8, 8), 1);
  EXPECT_EQ(a.run(Work::send({0, 8, 0})), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(state_of(a.qp), IBV_QPS_SQE);
  const Work write = Work::write(a.memory.sge(0, 8), b.memory.remote());
  EXPECT_EQ(a.run(write), IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(b.run(Work::send(b.memory.sge(0, 8))), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(a.receive_cq, 1));
  must(try_move(a.qp, IBV_QPS_RTS));
  EXPECT_EQ(a.run(write), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(b.memory.word(), 42);
}

}  // namespace
}  // namespace verbatim::test
