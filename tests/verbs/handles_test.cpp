#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

using Handles = PairTest;

template <class Object>
Object* destroyed(Owned<Object> object) {
  Object* stale = object;
  object.reset();
  return stale;
}

void expect_refused(ibv_pd* pd, const Endpoint& good) {
  ibv_srq_init_attr srq{.attr = {.max_wr = 1, .max_sge = 1}};
  ibv_qp_init_attr qp{.send_cq = good.send_cq, .recv_cq = good.send_cq, .qp_type = IBV_QPT_RC};
  ibv_ah_attr path = good.device->path_to(good.device->address());
  EXPECT_EQ(refusal(ibv_reg_mr(pd, good.memory.data(), 1, 0)), EINVAL);
  EXPECT_EQ(refusal(ibv_create_srq(pd, &srq)), EINVAL);
  EXPECT_EQ(refusal(ibv_create_qp(pd, &qp)), EINVAL);
  EXPECT_EQ(refusal(ibv_create_ah(pd, &path)), EINVAL);
  EXPECT_EQ(ibv_dealloc_pd(pd), EINVAL);
}

void expect_refused(ibv_cq* cq, const Endpoint& good) {
  ibv_qp_init_attr sends{.send_cq = cq, .recv_cq = good.send_cq, .qp_type = IBV_QPT_RC};
  ibv_qp_init_attr receives{.send_cq = good.send_cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};
  EXPECT_EQ(refusal(ibv_create_qp(good.qp->pd, &sends)), EINVAL);
  EXPECT_EQ(refusal(ibv_create_qp(good.qp->pd, &receives)), EINVAL);
  EXPECT_EQ(ibv_resize_cq(cq, 1), EINVAL);
  EXPECT_EQ(ibv_destroy_cq(cq), EINVAL);
}

void expect_refused(ibv_qp* qp) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  const ibv_gid group{.raw = {0xff}};
  EXPECT_EQ(try_move(qp, IBV_QPS_ERR), EINVAL);
  EXPECT_EQ(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &initial), EINVAL);
  EXPECT_EQ(ibv_attach_mcast(qp, &group, 0xc001), EINVAL);
  EXPECT_EQ(ibv_detach_mcast(qp, &group, 0xc001), EINVAL);
  EXPECT_EQ(ibv_destroy_qp(qp), EINVAL);
}

void expect_refused(ibv_srq* srq) {
  ibv_srq_attr attributes{};
  EXPECT_EQ(ibv_query_srq(srq, &attributes), EINVAL);
  EXPECT_EQ(ibv_modify_srq(srq, &attributes, IBV_SRQ_LIMIT), EINVAL);
  EXPECT_EQ(ibv_destroy_srq(srq), EINVAL);
}

void expect_refused(ibv_mr* mr) {
  EXPECT_NE(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0), 0);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_EQ(ibv_dereg_mr(mr), EINVAL);
}

TEST_F(Handles, NullOnesAreRefused) {
  expect_refused(static_cast<ibv_pd*>(nullptr), a);
  expect_refused(static_cast<ibv_cq*>(nullptr), a);
  expect_refused(static_cast<ibv_qp*>(nullptr));
  expect_refused(static_cast<ibv_srq*>(nullptr));
  expect_refused(static_cast<ibv_mr*>(nullptr));
  EXPECT_EQ(ibv_destroy_ah(nullptr), EINVAL);
  EXPECT_EQ(ibv_destroy_comp_channel(nullptr), EINVAL);
  ibv_device_attr attributes{};
  EXPECT_EQ(ibv_query_device(nullptr, &attributes), EINVAL);
  EXPECT_EQ(refusal(ibv_open_device(nullptr)), ENODEV);
  EXPECT_EQ(refusal(ibv_alloc_pd(nullptr)), EINVAL);
  EXPECT_EQ(refusal(ibv_create_comp_channel(nullptr)), EINVAL);
  EXPECT_EQ(refusal(ibv_create_cq(nullptr, 1, nullptr, nullptr, 0)), EINVAL);
  EXPECT_EQ(ibv_close_device(nullptr), -1);
}

TEST_F(Handles, StaleOnesAreRefused) {
  expect_refused(destroyed(own(ibv_alloc_pd(context))), a);
  expect_refused(destroyed(device.create_cq()), a);
  expect_refused(destroyed(std::move(b.qp)));
  expect_refused(destroyed(create_srq()));
  expect_refused(destroyed(std::move(b.memory.mr)));
  EXPECT_EQ(ibv_destroy_ah(destroyed(device.create_ah(device.address()))), EINVAL);
  EXPECT_EQ(ibv_destroy_comp_channel(destroyed(own(ibv_create_comp_channel(context)))), EINVAL);
  EXPECT_EQ(refusal(ibv_alloc_pd(destroyed(own(ibv_open_device(context->device))))), EINVAL);
}

TEST_F(Handles, OnesOfTheWrongKindAreRefused) {
  expect_refused(reinterpret_cast<ibv_pd*>(a.send_cq.get()), a);
  expect_refused(reinterpret_cast<ibv_cq*>(a.qp.get()), a);
  expect_refused(reinterpret_cast<ibv_qp*>(a.memory.mr.get()));
  expect_refused(reinterpret_cast<ibv_mr*>(pd));
}

TEST_F(Handles, NullAttributesAreRefused) {
  const auto srq = create_srq();
  EXPECT_EQ(ibv_query_device(context, nullptr), EINVAL);
  EXPECT_EQ(refusal(ibv_create_qp(pd, nullptr)), EINVAL);
  EXPECT_EQ(refusal(ibv_create_srq(pd, nullptr)), EINVAL);
  EXPECT_EQ(refusal(ibv_create_ah(pd, nullptr)), EINVAL);
  EXPECT_EQ(ibv_modify_qp(a.qp, nullptr, IBV_QP_STATE), EINVAL);
  EXPECT_EQ(ibv_query_qp(a.qp, nullptr, IBV_QP_STATE, nullptr), EINVAL);
  EXPECT_EQ(ibv_modify_srq(srq, nullptr, IBV_SRQ_LIMIT), EINVAL);
  EXPECT_EQ(ibv_query_srq(srq, nullptr), EINVAL);
  EXPECT_EQ(ibv_query_gid(context, kPort, 0, nullptr), -1);
  EXPECT_EQ(ibv_query_pkey(context, kPort, 0, nullptr), -1);
}

TEST_F(Handles, OnesFromAnotherContextDoNotMix) {
  const Device other;
  ibv_qp_init_attr initial{.send_cq = a.send_cq, .recv_cq = a.send_cq, .qp_type = IBV_QPT_RC};
  EXPECT_EQ(refusal(ibv_create_qp(other.pd, &initial)), EINVAL);
  const auto channel = own(ibv_create_comp_channel(context));
  EXPECT_EQ(refusal(ibv_create_cq(other.context, 1, nullptr, channel, 0)), EINVAL);
}

TEST_F(Handles, ADomainIsBusyWhileAnythingIsInIt) {
  const auto domain = own(ibv_alloc_pd(context));
  const auto while_holding = [&](auto* object) {
    const auto held = own(object);
    return ibv_dealloc_pd(domain);
  };
  ibv_srq_init_attr srq{.attr = {.max_wr = 1, .max_sge = 1}};
  ibv_qp_init_attr qp{.send_cq = a.send_cq, .recv_cq = a.send_cq, .qp_type = IBV_QPT_RC};
  ibv_ah_attr path = device.path_to(device.address());
  ibv_parent_domain_init_attr parent{.pd = domain};
  EXPECT_EQ(while_holding(ibv_reg_mr(domain, a.memory.data(), 1, 0)), EBUSY);
  EXPECT_EQ(while_holding(ibv_alloc_mw(domain, IBV_MW_TYPE_1)), EBUSY);
  EXPECT_EQ(while_holding(ibv_create_srq(domain, &srq)), EBUSY);
  EXPECT_EQ(while_holding(ibv_create_qp(domain, &qp)), EBUSY);
  EXPECT_EQ(while_holding(ibv_create_ah(domain, &path)), EBUSY);
  EXPECT_EQ(while_holding(ibv_alloc_parent_domain(context, &parent)), EBUSY);
}

TEST_F(Handles, QueuesAndChannelsAreBusyWhileInUse) {
  const auto channel = own(ibv_create_comp_channel(context));
  const auto srq = create_srq();
  const Endpoint user(device, {.channel = channel, .srq = srq});
  EXPECT_EQ(ibv_destroy_cq(user.send_cq), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(user.receive_cq), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(srq), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(channel), EBUSY);
}

}  // namespace
}  // namespace verbatim::test
