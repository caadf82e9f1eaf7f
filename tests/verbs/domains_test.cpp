#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class ParentDomain : public DeviceTest {
 protected:
  ibv_td_init_attr thread_attributes{};
  Owned<ibv_td> thread = own(ibv_alloc_td(context, &thread_attributes));
  ibv_parent_domain_init_attr attributes{.pd = pd, .td = thread};
  Owned<ibv_pd> parent = own(ibv_alloc_parent_domain(context, &attributes));
};

TEST_F(ParentDomain, IsInterchangeableWithItsProtectionDomain) {
  const Pair pair(device, {.pd = parent}, EndpointOptions{});
  const Region source(pd);
  const Region target(parent);
  source.word() = 42;
  EXPECT_EQ(pair.a.run(Work::write(source.sge(0, 8), target.remote())), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(target.word(), 42);
}

TEST_F(ParentDomain, HoldsItsThreadDomain) { EXPECT_EQ(ibv_dealloc_td(thread), EBUSY); }

TEST_F(ParentDomain, IsHeldByACompletionQueue) {
  ibv_cq_init_attr_ex initial{
      .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent};
  const auto cq = own(ibv_create_cq_ex(context, &initial));
  EXPECT_EQ(ibv_dealloc_pd(parent), EBUSY);
  initial.parent_domain = pd;
  EXPECT_EQ(refusal(ibv_create_cq_ex(context, &initial)), EINVAL) << "not a parent domain";
}

TEST_F(ParentDomain, ChecksItsAttributes) {
  ibv_parent_domain_init_attr without_domain{};
  EXPECT_EQ(refusal(ibv_alloc_parent_domain(context, &without_domain)), EINVAL);
  ibv_parent_domain_init_attr unknown{.pd = pd, .comp_mask = 1U << 20};
  EXPECT_EQ(refusal(ibv_alloc_parent_domain(context, &unknown)), EINVAL);
  ibv_td_init_attr unknown_thread{.comp_mask = 1};
  EXPECT_EQ(refusal(ibv_alloc_td(context, &unknown_thread)), EINVAL);
}

}  // namespace
}  // namespace verbatim::test
