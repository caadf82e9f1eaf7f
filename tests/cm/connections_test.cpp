// A connection's life, as librdmacm shows it.

#include <infiniband/sa.h>

#include "cm/ids.h"

namespace verbatim::test::connections {

rdma_conn_param with_data(const Bytes& data) {
  return {data.data(), static_cast<uint8_t>(data.size())};
}

Bytes padded(Bytes data, size_t size) {
  data.resize(size);
  return data;
}

TEST(Connections, ParametersAndPrivateDataCrossAndShapeBothQps) {
  const Id listener = Id::listening({"0.0.0.0"});
  const Id client = Id::towards({"127.0.0.1", listener.port()});
  const Bytes question = pattern(57, 1);
  rdma_conn_param asked{question.data(), 57, 3, 2, 1, 5, 6};
  EXPECT_EQ(error_of(rdma_connect(client, &asked)), EINVAL);
  asked.private_data_len = 56;
  must(rdma_connect(client, &asked));

  const CmEvent request = listener.events.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.listen_id, listener);
  EXPECT_EQ(request.data, padded(question, 56));
  const rdma_conn_param& got = request.param.conn;
  EXPECT_EQ((Bytes{got.responder_resources, got.initiator_depth, got.flow_control, got.retry_count,
                   got.rnr_retry_count}),
            (Bytes{2, 3, 1, 5, 6}));
  EXPECT_EQ(got.qp_num, client->qp->qp_num);

  const Id server(request);
  server.create_qp();
  const Bytes answer = pattern(20, 2);
  rdma_conn_param granted{answer.data(), 20, 2, 1, 0, 0, 4};
  must(rdma_accept(server, &granted));
  EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_ESTABLISHED).data, padded(answer, 196));
  server.events.expect(RDMA_CM_EVENT_ESTABLISHED);

  const auto terms = [](const Id& id) {
    const ibv_qp_attr qp = query(id->qp);
    return Bytes{qp.max_dest_rd_atomic, qp.max_rd_atomic, qp.retry_cnt, qp.rnr_retry};
  };
  EXPECT_EQ(terms(client), (Bytes{1, 2, 5, 4}));
  EXPECT_EQ(terms(server), (Bytes{2, 1, 5, 6}));
  const Region source(server->pd);
  const Region target(client->pd);
  source.write(0, pattern(kPage));
  Work::read(target.sge(0, kPage), source.remote()).post(client->qp);
  await_success(client->send_cq);
  EXPECT_EQ(target.read(0, kPage), pattern(kPage));
}

TEST(Connections, ARejectCarriesItsReasonAndData) {
  const Id listener = Id::listening({"0.0.0.0"});
  const Bytes data = pattern(149);
  for (const auto& [reject, reason] : {std::pair(&rdma_reject, 28), {rdma_reject_ece, 35}}) {
    const Id client = Id::connecting({"127.0.0.1", listener.port()});
    const Id server = listener.take_request();
    EXPECT_EQ(error_of(reject(server, data.data(), 149)), EINVAL);
    must(reject(server, data.data(), 148));
    const CmEvent event = client.events.expect(RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(event.status, reason);
    EXPECT_EQ(event.data, padded(data, 148));
    EXPECT_EQ(error_of(rdma_accept(server, nullptr)), EINVAL);
  }
}

TEST(Connections, APortThatIsBoundButNotListenedOnRejects) {
  const Id bound;
  must(rdma_bind_addr(bound, Ip("0.0.0.0").get()));
  const Id client = Id::connecting({"127.0.0.1", bound.port()});
  EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_REJECTED).status, 8);
}

TEST(Connections, AListenerThatComesJustAfterTheRequestGetsIt) {
  // A stall between the two calls may outlast the grace. Without grace nearly every round fails.
  int caught = 0;
  for (int round = 0; round < 5; ++round) {
    const Id listener;
    must(rdma_bind_addr(listener, Ip("0.0.0.0").get()));
    const Id client = Id::connecting({"127.0.0.1", listener.port()});
    const Connected later;
    must(rdma_listen(listener, 0));
    ASSERT_TRUE(eventually(
        [&] { return is_readable(listener.events.fd()) || is_readable(client.events.fd()); }));
    caught += is_readable(listener.events.fd()) ? 1 : 0;
  }
  EXPECT_GT(caught, 0);
}

TEST(Connections, RequestsPastTheBacklogAreNeitherQueuedNorRejected) {
  const Id listener = Id::listening({"0.0.0.0"}, RDMA_PS_TCP, 2);
  std::vector<Id> clients;
  while (clients.size() < 3) clients.push_back(Id::connecting({"127.0.0.1", listener.port()}));
  const Connected after_those_have_arrived;
  const Id first = listener.take_request();
  const Id second = listener.take_request();
  EXPECT_FALSE(is_readable(listener.events.fd()));
  EXPECT_FALSE(is_readable(clients[2].events.fd()));
  clients.push_back(Id::connecting({"127.0.0.1", listener.port()}));
  listener.take_request();
}

TEST(Connections, DestroyingAListenerRejectsWhatItHadNotFetched) {
  Id listener = Id::listening({"0.0.0.0"});
  const Id client = Id::connecting({"127.0.0.1", listener.port()});
  ASSERT_TRUE(is_readable(listener.events.fd(), kPatience));
  listener.destroy();
  EXPECT_FALSE(is_readable(listener.events.fd()));
  EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST(Connections, DisconnectingEndsInTimeWaitOnBothSides) {
  const Connected pair;
  must(rdma_disconnect(pair.client));
  pair.server.events.expect(RDMA_CM_EVENT_DISCONNECTED);
  must(rdma_disconnect(pair.server));
  EXPECT_EQ(pair.client.events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
  pair.client.events.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
  pair.server.events.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
  EXPECT_EQ(error_of(rdma_disconnect(pair.client)), 0);
}

TEST(Connections, DestroyingAnIdDisconnectsIt) {
  Connected pair;
  pair.server.destroy();
  pair.client.events.expect(RDMA_CM_EVENT_DISCONNECTED);
}

/// The program's own QP, in the state that the connection manager describes.
void advance(const Id& id, const Endpoint& endpoint, std::initializer_list<ibv_qp_state> states) {
  for (const ibv_qp_state state : states) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    must(rdma_init_qp_attr(id, &attributes, &mask));
    must(ibv_modify_qp(endpoint.qp, &attributes, mask));
  }
}

TEST(Connections, WithoutAnRtuTheFirstDataEstablishes) {
  const Device device;
  const Endpoint sender(device);
  const Endpoint receiver(device);
  const Id listener = Id::listening({"0.0.0.0"});
  const Id client;
  client.resolve({"127.0.0.1", listener.port()});
  rdma_conn_param parameters{.retry_count = 7, .qp_num = sender.qp->qp_num};
  must(rdma_connect(client, &parameters));

  const Id server(listener.events.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
  advance(server, receiver, {IBV_QPS_INIT, IBV_QPS_RTR});
  post_receive(receiver.qp, receiver.memory.sge(0, 8));
  EXPECT_EQ(error_of(rdma_notify(server, IBV_EVENT_COMM_EST)), EINVAL);
  parameters.qp_num = receiver.qp->qp_num;
  must(rdma_accept(server, &parameters));

  client.events.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  advance(client, sender, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
  EXPECT_EQ(sender.run(Work::send(sender.memory.sge(0, 8))), IBV_WC_SUCCESS);
  EXPECT_EQ(await_event(device.context).event_type, IBV_EVENT_COMM_EST);
  EXPECT_FALSE(is_readable(server.events.fd()));
  must(rdma_notify(server, IBV_EVENT_COMM_EST));
  server.events.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(error_of(rdma_notify(server, IBV_EVENT_COMM_EST)), EISCONN);

  must(rdma_establish(client));
  must(rdma_disconnect(client));
  server.events.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(Connections, OptionsReachTheQp) {
  const Id listener = Id::listening({"0.0.0.0"});
  const Id client;
  uint8_t timeout = 9;
  uint8_t service = 0x28;
  must(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
  must(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 1));
  EXPECT_EQ(error_of(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 0)),
            EINVAL);
  EXPECT_EQ(error_of(rdma_set_option(client, RDMA_OPTION_ID, 99, &service, 1)), ENOSYS);
  client.resolve({"127.0.0.1", listener.port()});
  client.create_qp();
  must(rdma_connect(client, nullptr));
  const Id server = listener.accept();
  client.events.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(query(client->qp).timeout, timeout);
  EXPECT_EQ(query(server->qp).ah_attr.grh.traffic_class, Device().is_roce() ? service : 0);
}

TEST(Connections, AProgramMayGiveItsOwnPath) {
  const Id listener = Id::listening({"0.0.0.0"});
  Ip address("127.0.0.1", listener.port());
  const ibv_sa_path_rec usual = *Id::towards(address)->route.path_rec;
  ibv_path_data own{.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY,
                    .path = {.dgid = usual.dgid,
                             .sgid = usual.sgid,
                             .dlid = usual.dlid,
                             .slid = usual.slid,
                             .pkey = usual.pkey,
                             .mtu = IBV_MTU_512,
                             .packetlifetime = 14}};
  const Id client;
  must(rdma_resolve_addr(client, nullptr, address.get(), 1000));
  client.events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  const auto set = [&] {
    return error_of(rdma_set_option(client, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &own, sizeof own));
  };
  EXPECT_EQ(set(), EINVAL);
  own.flags |= IBV_PATH_FLAG_BIDIRECTIONAL;
  must(set());
  client.events.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  client.create_qp();
  must(rdma_connect(client, nullptr));
  EXPECT_EQ(query(listener.accept()->qp).path_mtu, IBV_MTU_512);
}

TEST(Connections, CallsOutOfOrderAreInvalid) {
  const Id id;
  rdma_conn_param parameters{};
  EXPECT_EQ(error_of(rdma_reject(id, nullptr, 0)), EINVAL);
  must(rdma_bind_addr(id, Ip("127.0.0.1").get()));
  EXPECT_EQ(error_of(rdma_bind_addr(id, Ip("127.0.0.1").get())), EINVAL);
  EXPECT_EQ(error_of(rdma_resolve_addr(id, nullptr, Ip("::1", 1).get(), 1000)), EINVAL);
  EXPECT_EQ(error_of(rdma_resolve_route(id, 1000)), EINVAL);
  EXPECT_EQ(error_of(rdma_connect(id, &parameters)), EINVAL);
  EXPECT_EQ(error_of(rdma_accept(id, &parameters)), EINVAL);
  EXPECT_EQ(error_of(rdma_disconnect(id)), EINVAL);
  must(rdma_listen(id, 0));
  EXPECT_EQ(error_of(rdma_listen(id, 0)), EINVAL);
}

}  // namespace verbatim::test::connections
