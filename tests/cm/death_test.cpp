// A peer is killed at each step of a connection. Timeouts would take longer than a test waits.

#include "cm/ids.h"

namespace verbatim::test::death {

[[noreturn]] void await_the_end(const Channel& test) {
  test.meet();
  for (;;) pause();
}

void connected_server(const Channel& test) {
  const Id listener = Id::listening({"0.0.0.0"});
  test.send(listener.port());
  const Id server = listener.accept();
  server.events.expect(RDMA_CM_EVENT_ESTABLISHED);
  await_the_end(test);
}

Id connect_to(const Peer& peer) {
  Id client = Id::connecting({"127.0.0.1", peer.receive<uint16_t>()});
  client.events.expect(RDMA_CM_EVENT_ESTABLISHED);
  peer.meet();
  return client;
}

TEST(CmDeath, OfAConnectedServerDisconnects) {
  for (const char* options : {"", "--host b"}) {
    Peer peer = Peer::spawn(connected_server, options);
    const Id client = connect_to(peer);
    peer.kill();
    EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
  }
}

TEST(CmDeath, OfAConnectedClientDisconnects) {
  const Id listener = Id::listening({"0.0.0.0"});
  Peer peer = Peer::spawn([](const Channel& test) {
    const Id client = Id::connecting({"127.0.0.1", test.receive<uint16_t>()});
    client.events.expect(RDMA_CM_EVENT_ESTABLISHED);
    await_the_end(test);
  });
  peer.send(listener.port());
  const Id server = listener.accept();
  peer.meet();
  peer.kill();
  server.events.expect(RDMA_CM_EVENT_ESTABLISHED);
  server.events.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(CmDeath, OfAServerThatOwesADrepDisconnects) {
  Peer peer = Peer::spawn(connected_server);
  const Id client = connect_to(peer);
  must(rdma_disconnect(client));
  const Connected after_the_dreq_has_arrived;
  EXPECT_FALSE(is_readable(client.events.fd()));
  peer.kill();
  EXPECT_EQ(client.events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
}

TEST(CmDeath, OfAStoppedListenerRejectsAndFreesItsPorts) {
  Peer peer = Peer::spawn([](const Channel& test) {
    const Id stream = Id::listening({"0.0.0.0", 7010});
    const Id datagram = Id::listening({"0.0.0.0", 7010}, RDMA_PS_UDP);
    await_the_end(test);
  });
  peer.meet();
  peer.stop();
  const Id stream = Id::connecting({"127.0.0.1", 7010});
  const Id datagram = Id::connecting({"127.0.0.1", 7010}, RDMA_PS_UDP);
  const Connected after_the_requests_have_arrived;
  peer.kill();
  EXPECT_EQ(stream.events.expect(RDMA_CM_EVENT_REJECTED).status, 28);
  EXPECT_EQ(datagram.events.expect(RDMA_CM_EVENT_UNREACHABLE).status, 2);
  Id::listening({"0.0.0.0", 7010});
}

TEST(CmDeath, OfAClientRejectsBeforeOrAfterTheAccept) {
  const Id listener = Id::listening({"0.0.0.0"});
  for (const bool accepted_first : {false, true}) {
    Peer peer = Peer::spawn([](const Channel& test) {
      const Id client = Id::connecting({"127.0.0.1", test.receive<uint16_t>()});
      await_the_end(test);
    });
    peer.send(listener.port());
    peer.meet();
    const Id server = listener.take_request();
    if (!accepted_first) peer.kill();
    must(rdma_accept(server, nullptr));
    const Connected after_the_reply_has_arrived;
    if (accepted_first) peer.kill();
    server.events.expect(RDMA_CM_EVENT_REJECTED);
  }
}

TEST(CmDeath, OfAForkedChildLeavesItsParentConnected) {
  const Connected pair;
  Peer::fork([](const Channel& /*test*/) { const Events its_own; }).wait();
  const Connected after_the_broker_has_noticed;
  EXPECT_FALSE(is_readable(pair.client.events.fd()));
  const Expectation message(pair.server);
  send_message(pair.client);
  message.check();
}

}  // namespace verbatim::test::death
