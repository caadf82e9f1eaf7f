#include <sys/mman.h>

#include <array>
#include <set>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class Regions : public PairTest {
 protected:
  Regions() { a.memory.write(0, pattern(kPage)); }

  Work write_to(Remote target, uint32_t length = 8) const {
    return Work::write(a.memory.sge(0, length), target);
  }

  Pages pages{4 * kPage};
};

TEST_F(Regions, DescribeThemselves) {
  const auto mr = own(ibv_reg_mr(pd, pages.data() + 3, 100, kFullAccess));
  EXPECT_EQ(mr->context, context);
  EXPECT_EQ(mr->pd, pd);
  EXPECT_EQ(mr->addr, pages.data() + 3);
  EXPECT_EQ(mr->length, 100);
}

TEST_F(Regions, DoNotRepeatRecentKeys) {
  std::set<uint32_t> keys;
  for (int round = 0; round < 100; ++round) {
    const auto mr = own(ibv_reg_mr(pd, pages.data(), 1, kFullAccess));
    EXPECT_TRUE(keys.insert(mr->lkey).second);
    EXPECT_TRUE(keys.insert(mr->rkey).second);
  }
}

TEST_F(Regions, NeedLocalWriteToBeModifiedRemotely) {
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), 8, unsigned{IBV_ACCESS_REMOTE_WRITE})), EINVAL);
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), 8, unsigned{IBV_ACCESS_REMOTE_ATOMIC})), EINVAL);
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), 8, unsigned{IBV_ACCESS_REMOTE_READ})), 0);
}

TEST_F(Regions, IgnoreOnlyOptionalFlags) {
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), 8, unsigned{IBV_ACCESS_RELAXED_ORDERING})), 0);
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), 8, IBV_ACCESS_OPTIONAL_FIRST << 5)), 0);
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), 8, 1U << 15)), EINVAL);
}

TEST_F(Regions, MustBeMapped) {
  must(munmap(pages.data() + kPage, kPage));
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data() + kPage, 1, 0)), EFAULT);
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), kPage + 1, 0)), EFAULT);
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), 3 * kPage, kFullAccess)), EFAULT);
  EXPECT_EQ(refusal(ibv_reg_mr(pd, nullptr, kPage, 0)), EFAULT);
}

TEST_F(Regions, MayBeEmptyAndThenGrantNothing) {
  const auto mr = own(ibv_reg_mr(pd, pages.data() + 8, 0, kFullAccess));
  EXPECT_TRUE(is_denied(pair, write_to(remote_in(mr), 1)));
}

TEST_F(Regions, KeepTheirOffsetInThePageUnderAnIova) {
  EXPECT_EQ(refusal(ibv_reg_mr_iova2(pd, pages.data() + 8, 8, kPage, 0)), EINVAL);
}

TEST_F(Regions, MustNotWrapAround) {
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), SIZE_MAX, 0)), EINVAL);
  EXPECT_EQ(refusal(ibv_reg_mr_iova(pd, pages.data(), 2 * kPage, -kPage, 0)), EINVAL);
}

TEST_F(Regions, RespectPageProtection) {
  pages.word() = 42;
  must(mprotect(pages.data(), kPage, PROT_READ));
  must(mprotect(pages.data() + kPage, kPage, PROT_NONE));
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), 8, unsigned{IBV_ACCESS_LOCAL_WRITE})), EFAULT);
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data(), 8, unsigned{IBV_ACCESS_MW_BIND})), EFAULT);
  EXPECT_EQ(refusal(ibv_reg_mr(pd, pages.data() + kPage, 8, 0)), EFAULT);
  const auto mr = own(ibv_reg_mr(pd, pages.data(), kPage, unsigned{IBV_ACCESS_REMOTE_READ}));
  EXPECT_EQ(a.run(Work::read(a.memory.sge(0, 8), remote_in(mr))), IBV_WC_SUCCESS);
  EXPECT_EQ(a.memory.word(), 42);
}

TEST_F(Regions, CanBeOnTheStackTheHeapOrInStaticData) {
  static std::array<uint8_t, 100> in_data;
  std::array<uint8_t, 100> on_stack{};
  Bytes on_heap(100);
  for (uint8_t* memory : {in_data.data(), on_stack.data(), on_heap.data()}) {
    const auto mr = own(ibv_reg_mr(pd, memory, 100, kFullAccess));
    EXPECT_EQ(a.run(write_to(remote_in(mr), 100)), IBV_WC_SUCCESS);
    EXPECT_WRITTEN(Bytes(memory, memory + 100), pattern(100));
  }
}

TEST_F(Regions, OverlapAndOutliveEachOther) {
  auto first = own(ibv_reg_mr(pd, pages.data(), 2 * kPage, kFullAccess));
  const auto second = own(ibv_reg_mr(pd, pages.data() + kPage, 2 * kPage, kFullAccess));
  const Remote stale = remote_in(first, kPage);
  EXPECT_EQ(a.run(write_to(stale)), IBV_WC_SUCCESS);
  first.reset();
  EXPECT_EQ(a.run(Work::read(a.memory.sge(kPage, 8), remote_in(second))), IBV_WC_SUCCESS);
  EXPECT_EQ(a.memory.read(kPage, 8), pattern(8));
  EXPECT_TRUE(is_denied(pair, write_to(stale)));
}

TEST_F(Regions, AreAddressedByTheirIova) {
  constexpr uint64_t kIova = 0xabcd'0000'0000'0010;
  const auto mr = own(ibv_reg_mr_iova(pd, pages.data() + 0x10, kPage, kIova, kFullAccess));
  EXPECT_EQ(a.run(write_to({kIova + 100, mr->rkey})), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(pages.read(0x10 + 100, 8), pattern(8));
  EXPECT_EQ(a.run(Work::write({kIova + 100, 8, mr->lkey}, b.memory.remote())), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(b.memory.read(0, 8), pattern(8));
  EXPECT_TRUE(is_denied(pair, write_to(remote_in(mr))));
  EXPECT_TRUE(is_denied(pair, write_to({kIova - 1, mr->rkey})));
}

TEST_F(Regions, AreAddressedByOffsetIfZeroBased) {
  const auto mr = own(ibv_reg_mr(pd, pages.data(), kPage, kFullAccess | IBV_ACCESS_ZERO_BASED));
  EXPECT_EQ(a.run(write_to({kPage - 8, mr->rkey})), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(pages.read(kPage - 8, 8), pattern(8));
  EXPECT_TRUE(is_denied(pair, write_to({kPage - 7, mr->rkey})));
  EXPECT_TRUE(is_denied(pair, write_to(remote_in(mr))));
}

class Reregistration : public Regions {
 protected:
  Reregistration() { EXPECT_EQ(a.run(write_to(region.remote())), IBV_WC_SUCCESS); }

  Region region{pd};
};

TEST_F(Reregistration, ChangesAccess) {
  const auto allow = [&](int access) {
    return ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, access);
  };
  must(allow(IBV_ACCESS_REMOTE_READ));
  EXPECT_EQ(a.run(Work::read(a.memory.sge(8, 8), region.remote())), IBV_WC_SUCCESS);
  EXPECT_TRUE(is_denied(pair, write_to(region.remote(8))));
  must(allow(kFullAccess));
  EXPECT_EQ(a.run(write_to(region.remote(8))), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(region.word(8), region.word(0));
}

TEST_F(Reregistration, ChangesTranslation) {
  must(ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, pages.data(), 64, 0));
  EXPECT_EQ(region.mr->addr, pages.data());
  EXPECT_EQ(region.mr->length, 64);
  EXPECT_EQ(a.run(write_to(region.remote(), 64)), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(pages.read(0, 64), pattern(64));
  EXPECT_TRUE(is_denied(pair, write_to({region.address(), region.mr->rkey})));
  EXPECT_EQ(region.read(0, 8), pattern(8)) << "the old memory keeps its contents";
}

TEST_F(Reregistration, ChangesDomain) {
  const auto other = own(ibv_alloc_pd(context));
  must(ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_PD, other, nullptr, 0, 0));
  EXPECT_EQ(region.mr->pd, other.get());
  EXPECT_EQ(ibv_dealloc_pd(other), EBUSY);
  EXPECT_TRUE(is_denied(pair, write_to(region.remote())));
  must(ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_PD, pd, nullptr, 0, 0));
  EXPECT_EQ(a.run(write_to(region.remote())), IBV_WC_SUCCESS);
}

TEST_F(Reregistration, LeavesTheRegionValidAfterBadInput) {
  const auto change = [&](int flags, void* address, size_t length, int access) {
    return ibv_rereg_mr(region.mr, flags, nullptr, address, length, access);
  };
  EXPECT_EQ(change(1 << 10, nullptr, 0, 0), IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(change(IBV_REREG_MR_CHANGE_TRANSLATION, pages.data(), 0, 0), IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(change(IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, 8, 0), IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(a.run(write_to(region.remote())), IBV_WC_SUCCESS);
}

TEST_F(Reregistration, MakesTheChecksOfARegistration) {
  must(mprotect(pages.data(), kPage, PROT_READ));
  EXPECT_NE(ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, pages.data(), 8, 0),
            0);
  EXPECT_EQ(errno, EFAULT);
  const auto mr = own(ibv_reg_mr(pd, pages.data(), 8, 0));
  EXPECT_NE(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kFullAccess), 0);
  EXPECT_EQ(errno, EFAULT);
}

}  // namespace
}  // namespace verbatim::test
