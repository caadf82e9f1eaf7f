#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

/// `b` binds a window over 64 bytes of its memory, and `a` uses it.
class WindowTest : public PairTest {
 protected:
  static constexpr size_t kStart = 128;

  explicit WindowTest(ibv_mw_type type) : window(own(ibv_alloc_mw(pd, type))) {
    a.memory.word() = 42;
  }

  static ibv_mw_bind_info over(const Region& region, unsigned access = kRemoteAccess) {
    return {region.mr, region.address(kStart), 64, access};
  }
  Work write_with(uint32_t rkey, size_t offset = kStart) const {
    return Work::write(a.memory.sge(0, 8), {b.memory.address(offset), rkey});
  }

  Owned<ibv_mw> window;
};

class Type1Window : public WindowTest {
 protected:
  Type1Window() : WindowTest(IBV_MW_TYPE_1) {}

  int try_bind(const ibv_mw_bind_info& info) const {
    ibv_mw_bind request{.wr_id = 9, .send_flags = IBV_SEND_SIGNALED, .bind_info = info};
    return ibv_bind_mw(b.qp, window, &request);
  }
  ibv_wc bind(const ibv_mw_bind_info& info) const {
    must(try_bind(info));
    return await_completion(b.send_cq);
  }
};

class Type2Window : public WindowTest {
 protected:
  Type2Window() : WindowTest(IBV_MW_TYPE_2) {}

  ibv_wc_status bind(const ibv_mw_bind_info& info) {
    key = ibv_inc_rkey(key);
    return b.run(Work::bind(window, key, info));
  }

  uint32_t key = window->rkey;
};

TEST_F(Type1Window, GrantsNothingUntilBound) {
  EXPECT_EQ(window->type, IBV_MW_TYPE_1);
  EXPECT_EQ(window->pd, pd);
  EXPECT_TRUE(is_denied(pair, write_with(window->rkey)));
  EXPECT_EQ(refusal(ibv_alloc_mw(pd, static_cast<ibv_mw_type>(3))), EINVAL);
}

TEST_F(Type1Window, GrantsExactlyItsRangeAndAccess) {
  const ibv_wc completion = bind(over(b.memory, IBV_ACCESS_REMOTE_WRITE));
  EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
  EXPECT_EQ(completion.opcode, IBV_WC_BIND_MW);
  EXPECT_EQ(completion.wr_id, 9);
  EXPECT_TRUE(is_denied(pair, write_with(window->rkey, kStart - 1)));
  EXPECT_TRUE(is_denied(pair, write_with(window->rkey, kStart + 57)));
  EXPECT_TRUE(
      is_denied(pair, Work::read(a.memory.sge(8, 8), {b.memory.address(kStart), window->rkey})));
  EXPECT_TRUE(is_untouched(b.memory));
  EXPECT_EQ(a.run(write_with(window->rkey, kStart + 56)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory.word(kStart + 56), 42);
}

TEST_F(Type1Window, MayGrantMoreThanItsRegion) {
  const Region local(pd, kPage, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  ASSERT_EQ(bind(over(local)).status, IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(Work::fetch_add(a.memory.sge(8, 8), {local.address(kStart), window->rkey}, 5)),
            IBV_WC_SUCCESS);
  EXPECT_EQ(local.word(kStart), 5);
  window.reset();
}

TEST_F(Type1Window, ServesAnyQpOfItsDomainAndNoOther) {
  ASSERT_EQ(bind(over(b.memory)).status, IBV_WC_SUCCESS);
  const Pair same(device);
  a.memory.word() = 0;
  EXPECT_EQ(same.a.run(write_with(window->rkey)), IBV_WC_SUCCESS);
  const auto other = own(ibv_alloc_pd(context));
  EXPECT_TRUE(is_denied(Pair(device, {}, EndpointOptions{.pd = other}), write_with(window->rkey)));
}

TEST_F(Type1Window, LosesItsOldKeyAtEachBind) {
  ASSERT_EQ(bind(over(b.memory)).status, IBV_WC_SUCCESS);
  const uint32_t first = window->rkey;
  EXPECT_EQ(a.run(write_with(first)), IBV_WC_SUCCESS);
  ASSERT_EQ(bind(over(b.memory)).status, IBV_WC_SUCCESS);
  const uint32_t second = window->rkey;
  EXPECT_TRUE(is_denied(pair, write_with(first)));
  EXPECT_EQ(a.run(write_with(second)), IBV_WC_SUCCESS);
  ASSERT_EQ(bind({}).status, IBV_WC_SUCCESS);
  EXPECT_TRUE(is_denied(pair, write_with(second)));
  EXPECT_TRUE(is_denied(pair, write_with(window->rkey)));
}

TEST_F(Type1Window, HoldsItsRegionWhileBound) {
  ASSERT_EQ(bind(over(b.memory)).status, IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_dereg_mr(b.memory.mr), EBUSY);
  EXPECT_NE(ibv_rereg_mr(b.memory.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0), 0);
  EXPECT_EQ(a.run(write_with(window->rkey)), IBV_WC_SUCCESS);
  ASSERT_EQ(bind(over(a.memory)).status, IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_dereg_mr(b.memory.mr.release()), 0);
  EXPECT_EQ(ibv_dereg_mr(a.memory.mr), EBUSY);
}

TEST_F(Type1Window, EndsWhenDeallocated) {
  ASSERT_EQ(bind(over(b.memory)).status, IBV_WC_SUCCESS);
  const Work write = write_with(window->rkey);
  EXPECT_EQ(a.run(write), IBV_WC_SUCCESS);
  window.reset();
  EXPECT_TRUE(is_denied(pair, write));
}

TEST_F(Type1Window, CannotBeInvalidatedOrUsedLocally) {
  ASSERT_EQ(bind(over(b.memory)).status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.run(Work::invalidate(window->rkey)), IBV_WC_MW_BIND_ERR);
  pair.reconnect();
  EXPECT_EQ(b.run(Work::write({b.memory.address(kStart), 8, window->rkey}, a.memory.remote())),
            IBV_WC_LOC_PROT_ERR);
  pair.reconnect();
  EXPECT_EQ(a.run(write_with(window->rkey)), IBV_WC_SUCCESS);
}

TEST_F(Type1Window, CannotBeZeroBased) {
  EXPECT_EQ(try_bind(over(b.memory, kRemoteAccess | IBV_ACCESS_ZERO_BASED)), EINVAL);
}

TEST_F(Type2Window, ServesOnlyTheQpThatBoundIt) {
  ASSERT_EQ(bind(over(b.memory)), IBV_WC_SUCCESS);
  EXPECT_TRUE(is_denied(Pair(device), write_with(key)));
  EXPECT_EQ(a.run(write_with(key)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory.word(kStart), 42);
}

TEST_F(Type2Window, CanBeZeroBased) {
  ASSERT_EQ(bind(over(b.memory, kRemoteAccess | IBV_ACCESS_ZERO_BASED)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(Work::write(a.memory.sge(0, 8), {16, key})), IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory.word(kStart + 16), 42);
  EXPECT_TRUE(is_denied(pair, write_with(key)));
}

TEST_F(Type2Window, IsInvalidatedLocally) {
  ASSERT_EQ(bind(over(b.memory)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(write_with(key)), IBV_WC_SUCCESS);
  Work::invalidate(key).post(b.qp);
  EXPECT_EQ(await_success(b.send_cq).opcode, IBV_WC_LOCAL_INV);
  EXPECT_TRUE(is_denied(pair, write_with(key)));
  EXPECT_EQ(ibv_dereg_mr(b.memory.mr.release()), 0);
}

TEST_F(Type2Window, IsInvalidatedByASend) {
  ASSERT_EQ(bind(over(b.memory)), IBV_WC_SUCCESS);
  post_receive(b.qp, b.memory.sge(0, 8));
  EXPECT_EQ(a.run(Work::send(a.memory.sge(0, 8)).invalidating(key)), IBV_WC_SUCCESS);
  const ibv_wc completion = await_success(b.receive_cq);
  EXPECT_EQ(completion.opcode, IBV_WC_RECV);
  EXPECT_EQ(completion.wc_flags, IBV_WC_WITH_INV);
  EXPECT_EQ(completion.invalidated_rkey, key);
  EXPECT_EQ(b.memory.word(), 42);
  EXPECT_TRUE(is_denied(pair, write_with(key)));
}

TEST_F(Type2Window, IsBoundAgainOnlyAfterInvalidation) {
  for (int round = 0; round < 300; ++round) {  // The key's own byte wraps.
    ASSERT_EQ(bind(over(b.memory)), IBV_WC_SUCCESS);
    ASSERT_EQ(a.run(write_with(key)), IBV_WC_SUCCESS);
    ASSERT_EQ(b.run(Work::invalidate(key)), IBV_WC_SUCCESS);
  }
  ASSERT_EQ(bind(over(b.memory)), IBV_WC_SUCCESS);
  EXPECT_EQ(bind(over(b.memory)), IBV_WC_MW_BIND_ERR);
  EXPECT_EQ(state_of(b.qp), IBV_QPS_ERR);
}

TEST_F(Type2Window, RefusesBadBindings) {
  const auto other = own(ibv_alloc_pd(context));
  const Region foreign(other, kPage, kFullAccess | IBV_ACCESS_MW_BIND);
  const Region not_bindable(pd);
  const Region read_only(pd, kPage, IBV_ACCESS_MW_BIND);
  const ibv_mw_bind_info too_long = {b.memory.mr, b.memory.address(1), b.memory.size(),
                                     kRemoteAccess};
  for (const auto& info : {over(foreign), over(not_bindable), over(read_only), too_long}) {
    EXPECT_EQ(bind(info), IBV_WC_MW_BIND_ERR);
    pair.reconnect();
  }
  EXPECT_EQ(Work::bind(nullptr, key, over(b.memory)).try_post(b.qp), EINVAL);
  EXPECT_EQ(Work::bind(window, key, {nullptr, 0, 64, 0}).try_post(b.qp), EINVAL);
  ibv_mw_bind as_type_1{.bind_info = over(b.memory)};
  EXPECT_EQ(ibv_bind_mw(b.qp, window, &as_type_1), EINVAL);
}

TEST_F(Type2Window, IsBoundInOrderBehindAWaitingSend) {
  key = ibv_inc_rkey(key);
  Work::send(b.memory.sge(0, 8)).id(1).post(b.qp);
  Work::bind(window, key, over(b.memory)).id(2).post(b.qp);
  post_receive(a.qp, a.memory.sge(8, 8));
  EXPECT_TRUE(completes(b.send_cq, 1));
  EXPECT_TRUE(completes(b.send_cq, 2));
  EXPECT_EQ(a.run(write_with(key)), IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_dereg_mr(b.memory.mr), EBUSY);
}

TEST_F(Type2Window, ARegionsKeyCannotBeInvalidated) {
  EXPECT_EQ(b.run(Work::invalidate(b.memory.mr->rkey)), IBV_WC_MW_BIND_ERR);
  pair.reconnect();
  post_receive(b.qp, b.memory.sge(0, 8));
  EXPECT_TRUE(is_denied(pair, Work::send(a.memory.sge(0, 8)).invalidating(b.memory.mr->rkey)));
  EXPECT_EQ(a.run(write_with(b.memory.mr->rkey)), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace verbatim::test
