// A peer is killed at each step of a connection. Timeouts would take longer than a test waits.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <csignal>
#include <future>

#include "cm/ids.h"
#include "failure/holdings.h"
#include "support/xrc.h"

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

/// Has the broker find a request first, and after it the news of the holder's death.
int ask_ahead_of_the_death_of(Peer& holder, const std::function<int()>& ask) {
  const pid_t broker = find_broker();
  const auto shows = [](pid_t task, const char* file, const std::string& text) {
    return eventually([&] { return lines_of(proc_of(task) / file).at(0).find(text) != text.npos; });
  };
  kill(broker, SIGSTOP);
  EXPECT_TRUE(shows(broker, "stat", ") T"));
  std::promise<pid_t> asker;
  std::future<int> answer = std::async(std::launch::async, [&] {
    asker.set_value(gettid());
    return ask();
  });
  EXPECT_TRUE(shows(asker.get_future().get(), "syscall", std::to_string(SYS_recvmsg) + " 0x"));
  holder.kill();
  kill(broker, SIGCONT);
  return answer.get();
}

TEST(CmDeath, FreesAPortAtOnce) {
  Peer peer = Peer::spawn([](const Channel& test) {
    const Id listener = Id::listening({"0.0.0.0", 7011});
    await_the_end(test);
  });
  peer.meet();
  const Id heir;
  const auto bind = [&] { return error_of(rdma_bind_addr(heir, Ip("0.0.0.0", 7011).get())); };
  EXPECT_NE(bind(), 0);
  EXPECT_EQ(ask_ahead_of_the_death_of(peer, bind), 0);
}

TEST(CmDeath, FreesAnXrcDomainAtOnce) {
  const int file = memfd_create("xrc domain", 0);
  Peer peer = Peer::fork([&](const Channel& test) {
    const Device device;
    const auto domain = own(open_xrcd(device.context, file, O_CREAT));
    await_the_end(test);
  });
  peer.meet();
  const Device device;
  const auto create = [&] { return refusal(open_xrcd(device.context, file, O_CREAT | O_EXCL)); };
  EXPECT_EQ(create(), EINVAL);
  EXPECT_EQ(ask_ahead_of_the_death_of(peer, create), 0);
  close(file);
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
