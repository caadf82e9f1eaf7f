#include <sys/mman.h>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

constexpr unsigned kOnDemand = kFullAccess | IBV_ACCESS_ON_DEMAND;

class OnDemand : public PairTest {
 protected:
  OnDemand() { a.memory.word() = 42; }

  Work write_to(Remote target) const { return Work::write(a.memory.sge(0, 8), target); }
  int advise(ibv_advise_mr_advice advice, ibv_sge range, ibv_pd* domain = nullptr) const {
    return ibv_advise_mr(domain != nullptr ? domain : pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &range,
                         1);
  }
  bool is_resident(size_t offset) const {
    uint8_t state = 0;
    must(mincore(region.data() + offset, kPage, &state));
    return (state & 1) != 0;
  }

  Region region{pd, 4 * kPage, kOnDemand};
};

TEST_F(OnDemand, IsAdvertised) {
  constexpr uint32_t kMessages = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV;
  constexpr uint32_t kReliable =
      kMessages | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
  EXPECT_EQ(extended.odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
  EXPECT_EQ(extended.odp_caps.per_transport_caps.rc_odp_caps & kReliable, kReliable);
  EXPECT_EQ(extended.odp_caps.per_transport_caps.ud_odp_caps & kMessages, kMessages);
}

TEST_F(OnDemand, TouchesOnlyThePagesThatAreUsed) {
  EXPECT_FALSE(is_resident(kPage));
  EXPECT_EQ(a.run(write_to(region.remote(kPage))), IBV_WC_SUCCESS);
  EXPECT_TRUE(is_resident(kPage));
  EXPECT_EQ(region.word(kPage), 42);
}

TEST_F(OnDemand, ServesEveryOperation) {
  post_receive(b.qp, region.sge(0, 8));
  EXPECT_EQ(a.run(Work::send(a.memory.sge(0, 8))), IBV_WC_SUCCESS);
  await_success(b.receive_cq);
  EXPECT_EQ(a.run(Work::fetch_add(region.sge(kPage, 8), region.remote(), 1)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(Work::read(region.sge(2 * kPage, 8), region.remote())), IBV_WC_SUCCESS);
  EXPECT_EQ(region.word(kPage), 42);
  EXPECT_EQ(region.word(2 * kPage), 43);
}

TEST_F(OnDemand, FollowsTheAddressSpace) {
  EXPECT_EQ(a.run(write_to(region.remote())), IBV_WC_SUCCESS);
  ASSERT_EQ(mmap(region.data(), kPage, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            region.data());
  EXPECT_EQ(a.run(write_to(region.remote(8))), IBV_WC_SUCCESS);
  EXPECT_EQ(region.word(0), 0);
  EXPECT_EQ(region.word(8), 42);
  must(madvise(region.data(), kPage, MADV_DONTNEED));
  EXPECT_EQ(a.run(Work::read(a.memory.sge(0, 8), region.remote(8))), IBV_WC_SUCCESS);
  EXPECT_EQ(a.memory.word(), 0);
}

TEST_F(OnDemand, FailsOnPagesThatTheOwnerCouldNotUse) {
  must(mprotect(region.data(), kPage, PROT_READ));
  must(mprotect(region.data() + kPage, kPage, PROT_NONE));
  EXPECT_EQ(a.run(Work::read(a.memory.sge(8, 8), region.remote())), IBV_WC_SUCCESS);
  EXPECT_TRUE(is_denied(pair, write_to(region.remote())));
  EXPECT_TRUE(is_denied(pair, Work::fetch_add(a.memory.sge(8, 8), region.remote(), 1)));
  EXPECT_TRUE(is_denied(pair, Work::read(a.memory.sge(8, 8), region.remote(kPage))));
  EXPECT_EQ(region.word(), 0);
  EXPECT_EQ(a.run(Work::write(region.sge(kPage, 8), b.memory.remote())), IBV_WC_LOC_PROT_ERR);
}

TEST_F(OnDemand, MayCoverUnmappedMemory) {
  must(munmap(region.data() + kPage, kPage));
  const auto mr = own(ibv_reg_mr(pd, region.data(), region.size(), kOnDemand));
  EXPECT_EQ(a.run(write_to(remote_in(mr))), IBV_WC_SUCCESS);
  EXPECT_TRUE(is_denied(pair, write_to(remote_in(mr, kPage))));
}

TEST_F(OnDemand, AnImplicitRegionCoversEverything) {
  const auto mr = own(ibv_reg_mr(pd, nullptr, SIZE_MAX, kOnDemand));
  uint64_t on_stack = 7;
  const Pages mapped_later(kPage);
  const ibv_sge source = {reinterpret_cast<uint64_t>(&on_stack), 8, mr->lkey};
  EXPECT_EQ(a.run(Work::write(source, {mapped_later.address(), mr->rkey})), IBV_WC_SUCCESS);
  EXPECT_EQ(mapped_later.word(), 7);
  for (const uint64_t address : {0UL, 1UL << 47, 1UL << 63, -16UL}) {
    EXPECT_TRUE(is_denied(pair, write_to({address, mr->rkey}))) << address;
    EXPECT_TRUE(is_denied(pair, Work::fetch_add(a.memory.sge(8, 8), {address, mr->rkey}, 1)));
  }
  EXPECT_EQ(a.run(Work::write({8, 8, mr->lkey}, b.memory.remote())), IBV_WC_LOC_PROT_ERR);
}

TEST_F(OnDemand, AdvicePrefetches) {
  EXPECT_EQ(advise(IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, region.sge(0, kPage)), 0);
  EXPECT_FALSE(is_resident(0));
  EXPECT_EQ(advise(IBV_ADVISE_MR_ADVICE_PREFETCH, region.sge(kPage, kPage)), 0);
  EXPECT_EQ(advise(IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, region.sge(2 * kPage + 1, 8)), 0);
  EXPECT_TRUE(is_resident(2 * kPage));
  EXPECT_TRUE(is_untouched(region));
}

TEST_F(OnDemand, AdviceIsChecked) {
  constexpr auto kPrefetch = IBV_ADVISE_MR_ADVICE_PREFETCH;
  const Region read_only(pd, kPage, IBV_ACCESS_ON_DEMAND);
  const auto other = own(ibv_alloc_pd(context));
  ibv_sge range = region.sge(0, 8);
  EXPECT_EQ(advise(kPrefetch, region.sge(region.size() - 1, 2)), EFAULT);
  EXPECT_EQ(advise(kPrefetch, a.memory.sge(0, 8)), EINVAL) << "not on demand";
  EXPECT_EQ(advise(kPrefetch, {range.addr, 8, range.lkey ^ 1}), ENOENT);
  EXPECT_EQ(advise(kPrefetch, range, other), EPERM);
  EXPECT_EQ(advise(IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, read_only.sge(0, 8)), EPERM);
  EXPECT_EQ(advise(static_cast<ibv_advise_mr_advice>(3), range), EOPNOTSUPP);
  EXPECT_EQ(ibv_advise_mr(pd, kPrefetch, 1U << 7, &range, 1), EINVAL);
  must(munmap(region.data(), kPage));
  EXPECT_EQ(advise(kPrefetch, range), EFAULT);
}

}  // namespace
}  // namespace verbatim::test
