// Service resolution and multicast.

#include "cm/ids.h"

namespace verbatim::test::datagrams {

TEST(CmDatagrams, AServiceAnswersWithItsQp) {
  const Id listener = Id::listening({"0.0.0.0"}, RDMA_PS_UDP);
  const Id client = Id::towards({"127.0.0.1", listener.port()}, RDMA_PS_UDP);
  const Bytes question = pattern(180, 1);
  rdma_conn_param asked{question.data(), 180};
  must(rdma_connect(client, &asked));
  const CmEvent request = listener.events.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.data, question);

  const Id server(request);
  server.create_qp();
  const Expectation message(server);
  const Bytes answer = pattern(136, 2);
  rdma_conn_param granted{answer.data(), 136};
  must(rdma_accept(server, &granted));
  const CmEvent event = client.events.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(event.data, answer);
  EXPECT_EQ(event.param.ud.qp_num, server->qp->qp_num);
  EXPECT_EQ(event.param.ud.qkey, uint32_t{RDMA_UDP_QKEY});
  send_message(client, event.param.ud);
  message.check();
}

TEST(CmDatagrams, ARefusalAndAnAbsenceAreBothUnreachable) {
  Id listener = Id::listening({"0.0.0.0"}, RDMA_PS_UDP);
  const Ip address("127.0.0.1", listener.port());
  const Id refused = Id::connecting(address, RDMA_PS_UDP);
  must(rdma_reject(listener.take_request(), nullptr, 0));
  EXPECT_EQ(refused.events.expect(RDMA_CM_EVENT_UNREACHABLE).status, 2);
  listener.destroy();
  EXPECT_EQ(Id::connecting(address, RDMA_PS_UDP).events.expect(RDMA_CM_EVENT_UNREACHABLE).status,
            1);
}

struct Member {
  Member(Ip group, uint32_t flags = RDMA_MC_JOIN_FLAG_FULLMEMBER) : group(group) {
    must(rdma_resolve_addr(id, nullptr, group.get(), 1000));
    id.events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    id.create_qp();
    rdma_cm_join_mc_attr_ex how{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                flags, group.get()};
    must(rdma_join_multicast_ex(id, &how, this));
    way = id.events.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
    EXPECT_EQ(way.private_data, this);
  }
  std::string gid() const {
    sockaddr_in6 address{AF_INET6};
    std::memcpy(&address.sin6_addr, &way.ah_attr.grh.dgid, sizeof address.sin6_addr);
    return text_of(reinterpret_cast<sockaddr*>(&address));
  }

  Ip group;
  Id id{RDMA_PS_UDP};
  rdma_ud_param way{};
};

TEST(CmMulticast, ReachesFullMembersUntilTheyLeave) {
  for (const char* group : {"239.1.2.3", "ff05::1:3"}) {
    SCOPED_TRACE(group);
    const Member sender({group}, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
    const Member staying({group});
    Member leaving({group});
    const Expectation echo(sender.id);
    for (const bool is_member : {true, false}) {
      const Expectation first(staying.id);
      const Expectation second(leaving.id);
      send_message(sender.id, sender.way);
      first.check();
      if (is_member) {
        second.check();
        must(rdma_leave_multicast(leaving.id, leaving.group.get()));
      }
    }
    EXPECT_TRUE(stays_empty(leaving.id->recv_cq));
    EXPECT_TRUE(stays_empty(sender.id->recv_cq));
    must(rdma_leave_multicast(staying.id, Ip(group).get()));
  }
}

TEST(CmMulticast, GroupsHaveTheGidsThatLinuxGivesThem) {
  const bool roce = Device().is_roce();
  const auto gid_of = [](Ip group) {
    return Member(group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER).gid();
  };
  EXPECT_EQ(gid_of({"239.1.2.3"}), roce ? "::ffff:239.1.2.3" : "ff12:4001:ffff::f01:203");
  EXPECT_EQ(gid_of({"ff05::1:3"}), roce ? "ff05::1:3" : "ff12:6001:ffff::1:3");
}

TEST(CmMulticast, NeedsADatagramIdOnADeviceAndAGroupsAddress) {
  const auto join = [](rdma_port_space space, Ip bound, Ip group) {
    const Id id(space);
    must(rdma_bind_addr(id, bound.get()));
    return error_of(rdma_join_multicast(id, group.get(), nullptr));
  };
  EXPECT_EQ(join(RDMA_PS_UDP, {"127.0.0.1"}, {"239.0.0.1"}), 0);
  EXPECT_EQ(join(RDMA_PS_TCP, {"127.0.0.1"}, {"239.0.0.1"}), EINVAL);
  EXPECT_EQ(join(RDMA_PS_UDP, {"0.0.0.0"}, {"239.0.0.1"}), EINVAL);
  EXPECT_EQ(join(RDMA_PS_UDP, {"127.0.0.1"}, {"127.0.0.1"}), EINVAL);
}

TEST(CmMulticast, LeavingTakesBackAnEventThatWasNotFetched) {
  const Id id(RDMA_PS_UDP);
  Ip group("239.0.0.2");
  must(rdma_bind_addr(id, Ip("127.0.0.1").get()));
  must(rdma_join_multicast(id, group.get(), nullptr));
  ASSERT_TRUE(is_readable(id.events.fd(), kPatience));
  must(rdma_leave_multicast(id, group.get()));
  EXPECT_FALSE(is_readable(id.events.fd()));
}

}  // namespace verbatim::test::datagrams
