// Which address reaches which listener. The test runs on host 1, and "--host b" is host 2.

#include <ifaddrs.h>
#include <infiniband/ib.h>
#include <net/if.h>

#include "cm/ids.h"

namespace verbatim::test::addresses {

std::vector<std::string> machine_addresses() {
  ifaddrs* list = nullptr;
  must(getifaddrs(&list));
  std::vector<std::string> found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    if (family == AF_INET || family == AF_INET6) found.push_back(text_of(entry->ifa_addr));
  }
  freeifaddrs(list);
  return found;
}

/// Serves one connection or datagram request after another, at the addresses that it is sent.
struct Order {
  std::array<char, 64> address;
  uint16_t port;
  rdma_port_space space;
};

void serve_orders(const Channel& test) {
  for (Order order{}; (order = test.receive<Order>()).address[0] != 0;) {
    const Id listener = Id::listening({order.address.data(), order.port}, order.space);
    test.send(listener.port());
    const Id server = listener.take_request();
    const Expectation message(server);
    must(rdma_accept(server, nullptr));
    message.check();
    test.meet();
  }
}

class SecondHost : public testing::Test {
 protected:
  void TearDown() override {
    if (!HasFailure()) peer_.send(Order{});
  }

  uint16_t listen_there(const std::string& address, uint16_t port = 0,
                        rdma_port_space space = RDMA_PS_TCP) {
    Order order{{}, port, space};
    address.copy(order.address.data(), order.address.size() - 1);
    peer_.send(order);
    return peer_.receive<uint16_t>();
  }
  void reach(Ip address, rdma_port_space space = RDMA_PS_TCP) {
    finish(Id::connecting(address, space));
  }
  void finish(const Id& client) {
    const CmEvent event = client.events.expect(RDMA_CM_EVENT_ESTABLISHED);
    send_message(client, client->ps == RDMA_PS_UDP ? std::optional(event.param.ud) : std::nullopt);
    peer_.meet();
  }

  Peer peer_ = Peer::spawn(serve_orders, "--host b");
};

TEST(Addresses, LoopbackAndWildcardsWorkInBothFamilies) {
  const std::vector<std::array<const char*, 3>> cases{
      {"0.0.0.0", "127.0.0.1", "127.0.0.1"},
      {"0.0.0.0", "0.0.0.0", "127.0.0.1"},
      {"0.0.0.0", "127.9.9.9", "127.9.9.9"},
      {"127.0.0.1", "127.0.0.1", "127.0.0.1"},
      {"::", "127.0.0.1", "127.0.0.1"},
      {"::", "::1", "::1"},
      {"::", "::", "::1"},
      {"::1", "::1", "::1"},
      {"::", "::ffff:127.0.0.1", "::ffff:127.0.0.1"}};
  for (const auto& [bound, asked, reached] : cases) {
    SCOPED_TRACE(std::string(bound) + " asked for as " + asked);
    const Connected pair(bound, asked);
    EXPECT_EQ(text_of(rdma_get_local_addr(pair.server)), reached);
    EXPECT_EQ(text_of(rdma_get_peer_addr(pair.client)), reached);
    EXPECT_EQ(text_of(rdma_get_peer_addr(pair.server)), text_of(rdma_get_local_addr(pair.client)));
    EXPECT_EQ(pair.server.port(), pair.listener.port());
    EXPECT_EQ(be16toh(rdma_get_dst_port(pair.server)), pair.client.port());
    const Expectation message(pair.server);
    send_message(pair.client);
    message.check();
  }
}

TEST(Addresses, EachOfTheMachinesOwnWorks) {
  for (const std::string& address : machine_addresses()) {
    SCOPED_TRACE(address);
    const Connected pair(address, address);
    EXPECT_NE(pair.listener->verbs, nullptr);
    EXPECT_EQ(text_of(rdma_get_local_addr(pair.client)), address);
  }
}

TEST(Addresses, AWildcardBelongsToNoDevice) { EXPECT_EQ(Id::listening({"::"})->verbs, nullptr); }

/// Nothing is sent: resolution stops at the machine's own list of addresses.
TEST(Addresses, AnotherMachinesCannotBeBoundOrResolved) {
  for (Ip address : {Ip("203.0.113.77", 1), Ip("2001:db8::77", 1)}) {
    const Id id;
    EXPECT_EQ(error_of(rdma_bind_addr(id, address.get())), EADDRNOTAVAIL);
    must(rdma_resolve_addr(id, nullptr, address.get(), 1000));
    EXPECT_EQ(id.events.expect(RDMA_CM_EVENT_ADDR_ERROR).status, -EHOSTUNREACH);
    EXPECT_EQ(error_of(rdma_listen(id, 0)), 0) << "the id is bound, and can still be used";
  }
}

TEST(Addresses, APortIsHeldAgainstOtherProcessesUntilItsIdOrChannelGoes) {
  const auto bind_in_child = [](Ip address, rdma_port_space space = RDMA_PS_TCP) {
    return Peer::fork([&](const Channel& test) {
             test.send(error_of(rdma_bind_addr(Id(space), address.get())));
           })
        .receive<int>();
  };
  Id holder = Id::listening({"127.0.0.1", 7001});
  EXPECT_EQ(bind_in_child({"127.0.0.1", 7001}), EADDRINUSE);
  EXPECT_EQ(bind_in_child({"127.0.0.1", 7001}, RDMA_PS_UDP), 0);
  holder.destroy();
  EXPECT_EQ(bind_in_child({"127.0.0.1", 7001}), 0);

  rdma_cm_id* abandoned = nullptr;
  {
    const Events events;
    must(rdma_create_id(events.get(), &abandoned, nullptr, RDMA_PS_TCP));
    must(rdma_bind_addr(abandoned, Ip("0.0.0.0", 7001).get()));
  }
  EXPECT_EQ(bind_in_child({"127.0.0.1", 7001}), 0);
}

TEST(Addresses, AnIpv6ListenerCanKeepToItsFamily) {
  const Id listener;
  int only = 1;
  must(rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only, sizeof only));
  must(rdma_bind_addr(listener, Ip("::").get()));
  must(rdma_listen(listener, 0));
  const Id other = Id::listening({"0.0.0.0", listener.port()});
  const Id client = Id::connecting({"127.0.0.1", listener.port()});
  other.take_request();
  EXPECT_FALSE(is_readable(listener.events.fd()));
}

TEST(Addresses, APortCanBeNamedByItsGidAndThenAllPrivateDataIsThePrograms) {
  sockaddr_ib address{AF_IB, 0xffff, 0, {}, htobe64(RDMA_IB_IP_PS_TCP | 7002), UINT64_MAX};
  const ibv_gid gid = Device().address().gid;
  std::memcpy(&address.sib_addr, &gid, sizeof gid);
  Ip named("::");
  std::memcpy(&named.storage, &address, sizeof address);

  const Id listener = Id::listening(named);
  const Id client = Id::towards(named);
  const Bytes data = pattern(92);
  rdma_conn_param parameters{data.data(), static_cast<uint8_t>(data.size())};
  must(rdma_connect(client, &parameters));
  const CmEvent request = listener.events.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  const Id server(request);
  EXPECT_EQ(request.data, data);
  EXPECT_EQ(rdma_get_peer_addr(server)->sa_family, AF_IB);
  EXPECT_EQ(server.port(), 7002);
}

TEST_F(SecondHost, IsReachedAtItsOwnAddress) {
  const Id decoy = Id::listening({"0.0.0.0"});
  reach({"127.0.0.2", listen_there("0.0.0.0", decoy.port())});
  reach({"127.0.0.2", listen_there("127.0.0.2")});
  EXPECT_FALSE(is_readable(decoy.events.fd()));
  EXPECT_EQ(error_of(rdma_bind_addr(Id(), Ip("127.0.0.2").get())), EADDRNOTAVAIL);
}

TEST_F(SecondHost, IsNotConfusedWithTheFirst) {
  const Id here = Id::listening({"0.0.0.0"});
  const Id client = Id::connecting({"127.0.0.2", here.port()});
  EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_REJECTED).status, 8);
}

TEST_F(SecondHost, IsReachedAtAnyAddressThatHostsShare) {
  for (const rdma_port_space space : {RDMA_PS_TCP, RDMA_PS_UDP}) {
    for (const std::string& address : machine_addresses()) {
      SCOPED_TRACE(address);
      reach({address, listen_there("::", 0, space)}, space);
      reach({address, listen_there(address, 0, space)}, space);
    }
  }
}

TEST_F(SecondHost, MayListenAfterTheClientHasResolvedItsRoute) {
  const Id client = Id::towards({"127.0.0.1", 7003});
  listen_there("0.0.0.0", 7003);
  must(rdma_connect(client, nullptr));
  finish(client);
}

TEST(Addresses, WhereBothHostsListenOnly127001LeavesTheClientsOwn) {
  const Id first = Id::listening({"::", 7004});
  const Peer second = Peer::spawn(
      [](const Channel& test) {
        const Id own = Id::listening({"::", 7004});
        const Id near = Id::connecting({"::1", 7004});
        own.take_request();
        const Id far = Id::connecting({"127.0.0.1", 7004});
        test.meet();
      },
      "--host b");
  EXPECT_EQ(text_of(rdma_get_peer_addr(first.take_request())), "127.0.0.2");
  second.meet();
}

}  // namespace verbatim::test::addresses
