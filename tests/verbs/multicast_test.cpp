#include <deque>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class Multicast : public PairTest {
 protected:
  static constexpr uint16_t kLid = 0xc001;
  static constexpr uint32_t kEveryMember = 0xff'ffff;

  Multicast() : PairTest({.type = IBV_QPT_UD}) { a.memory.word(kPage) = 42; }

  static ibv_gid group(uint32_t number = 1) {
    return {.global = {htobe64(0xff12'0000'0000'0000), htobe64(number)}};
  }
  static int attach(ibv_qp* qp, ibv_gid gid = group()) { return ibv_attach_mcast(qp, &gid, kLid); }
  static int detach(ibv_qp* qp, ibv_gid gid = group()) { return ibv_detach_mcast(qp, &gid, kLid); }

  void send_from(ibv_qp* qp, ibv_gid gid = group()) const {
    ibv_ah_attr path{.grh = {.dgid = gid}, .dlid = kLid, .is_global = 1, .port_num = kPort};
    const auto ah = own(ibv_create_ah(pd, &path));
    Work::send(a.memory.sge(kPage, 8)).to(ah, kEveryMember).post(qp);
    await_success(qp->send_cq);
  }
  static void expect_message(const Endpoint& member) {
    EXPECT_EQ(await_success(member.receive_cq).wc_flags, IBV_WC_GRH);
    EXPECT_EQ(reinterpret_cast<const ibv_grh*>(member.memory.data())->dgid, group());
    EXPECT_EQ(member.memory.word(kGrhBytes), 42);
  }
};

TEST_F(Multicast, ReachesEachMemberOnceIncludingTheSender) {
  for (const Endpoint* member : {&a, &b}) {
    must(attach(member->qp));
    must(attach(member->qp));
    post_receive(member->qp, member->memory.sge(0, 64));
    post_receive(member->qp, member->memory.sge(0, 64));
  }
  send_from(a.qp);
  for (const Endpoint* member : {&a, &b}) {
    expect_message(*member);
    EXPECT_TRUE(stays_empty(member->receive_cq));
    must(detach(member->qp));
  }
}

TEST_F(Multicast, ReachesNobodyElse) {
  post_receive(b.qp, b.memory.sge(0, 64));
  send_from(a.qp);
  must(attach(b.qp));
  send_from(a.qp, group(2));
  must(detach(b.qp));
  send_from(a.qp);
  EXPECT_TRUE(stays_empty(b.receive_cq));
}

TEST_F(Multicast, ASenderCanBlockItsOwn) {
  ibv_qp_init_attr_ex initial{.send_cq = a.send_cq,
                              .recv_cq = a.receive_cq,
                              .cap = {1, 1, 1, 1},
                              .qp_type = IBV_QPT_UD,
                              .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
                              .pd = pd,
                              .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB};
  a.qp = own(ibv_create_qp_ex(context, &initial));
  pair.reconnect();
  for (const Endpoint* member : {&a, &b}) {
    must(attach(member->qp));
    post_receive(member->qp, member->memory.sge(0, 64));
  }
  send_from(a.qp);
  expect_message(b);
  EXPECT_TRUE(stays_empty(a.receive_cq));
  for (const Endpoint* member : {&a, &b}) must(detach(member->qp));
}

TEST_F(Multicast, ReachesAnotherHost) {
  const Peer peer = Peer::spawn(
      [](const Channel& test) {
        const Device device;
        const Endpoint member(device, {.type = IBV_QPT_UD});
        member.connect({});
        must(attach(member.qp));
        post_receive(member.qp, member.memory.sge(0, 64));
        test.meet();
        expect_message(member);
        must(detach(member.qp));
      },
      "--host other");
  peer.meet();
  send_from(a.qp);
}

TEST_F(Multicast, ChecksMembership) {
  const Endpoint connected(device);
  const ibv_gid gid = group();
  EXPECT_EQ(attach(connected.qp), EINVAL);
  EXPECT_EQ(attach(a.qp, device.address().gid), EINVAL);
  EXPECT_EQ(detach(a.qp), EINVAL);
  if (!device.is_roce()) {
    EXPECT_EQ(ibv_attach_mcast(a.qp, &gid, device.port.lid), EINVAL);
  }
  must(attach(a.qp));
  EXPECT_EQ(ibv_destroy_qp(a.qp), EBUSY);
  must(detach(a.qp));
}

TEST_F(Multicast, HasAsManyGroupsAsAdvertised) {
  for (int number = 0; number < limits.max_mcast_grp; ++number) must(attach(a.qp, group(number)));
  EXPECT_EQ(attach(a.qp, group(limits.max_mcast_grp)), ENOMEM);
  for (int number = 0; number < limits.max_mcast_grp; ++number) must(detach(a.qp, group(number)));
}

TEST_F(Multicast, HasAsManyMembersAsAdvertised) {
  std::deque<Endpoint> members;
  for (int count = 0; count < limits.max_mcast_qp_attach; ++count) {
    const Endpoint& member = members.emplace_back(
        device, EndpointOptions{.type = IBV_QPT_UD, .bytes = kPage, .cq_entries = 1});
    member.connect({});
    must(attach(member.qp));
    post_receive(member.qp, member.memory.sge(0, 64));
  }
  EXPECT_EQ(attach(a.qp), ENOMEM);
  send_from(a.qp);
  for (const Endpoint& member : members) {
    expect_message(member);
    must(detach(member.qp));
  }
}

}  // namespace
}  // namespace verbatim::test
