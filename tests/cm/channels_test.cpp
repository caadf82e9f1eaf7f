// The event channel as a descriptor.

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

#include <atomic>
#include <thread>

#include "cm/ids.h"

namespace verbatim::test::channels {

void start_resolving(rdma_cm_id* id) {
  must(rdma_resolve_addr(id, nullptr, Ip("127.0.0.1", 1).get(), 1000));
}

TEST(CmChannels, AreReadableExactlyWhileEventsWait) {
  const Id id;
  const int epoll = epoll_create1(EPOLL_CLOEXEC);
  epoll_event watch{EPOLLIN, {}};
  must(epoll_ctl(epoll, EPOLL_CTL_ADD, id.events.fd(), &watch));
  must(fcntl(id.events.fd(), F_SETFL, O_NONBLOCK));
  rdma_cm_event* none = nullptr;
  EXPECT_EQ(error_of(rdma_get_cm_event(id.events.get(), &none)), EAGAIN);
  EXPECT_EQ(epoll_wait(epoll, &watch, 1, 0), 0);

  start_resolving(id);
  rdma_cm_id* second = nullptr;
  must(rdma_create_id(id.events.get(), &second, nullptr, RDMA_PS_TCP));
  start_resolving(second);
  EXPECT_EQ(id.events.next().id, id);
  EXPECT_EQ(epoll_wait(epoll, &watch, 1, 0), 1);
  must(rdma_destroy_id(second));
  EXPECT_EQ(epoll_wait(epoll, &watch, 1, 0), 0);
  EXPECT_EQ(error_of(rdma_get_cm_event(id.events.get(), &none)), EAGAIN);
  close(epoll);
}

TEST(CmChannels, RefuseAForkedChild) {
  const Id id;
  const int fd = id.events.fd();
  Peer::fork([&](const Channel& /*test*/) {
    const auto refusal_on = [](int descriptor) { return error_of(write(descriptor, "x", 1)); };
    ASSERT_EQ(refusal_on(fd), EACCES);
    rdma_cm_event* event = nullptr;
    EXPECT_EQ(error_of(rdma_get_cm_event(id.events.get(), &event)), EACCES);
    const Id own;
    start_resolving(own);
    own.events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(error_of(rdma_destroy_id(id)), EACCES);
    EXPECT_EQ(refusal_on(dup(fd)), EACCES);
    Peer::fork([&](const Channel& /*test*/) { EXPECT_EQ(refusal_on(fd), EACCES); });

    // The number is reused behind libc's back.
    std::array<int, 2> ends{};
    must(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()));
    ASSERT_EQ(syscall(SYS_dup2, ends[0], fd), fd);
    EXPECT_EQ(refusal_on(fd), 0);
  }).wait();
  EXPECT_FALSE(is_readable(fd));
}

TEST(CmChannels, AMigratedListenerTakesItsRequestsAlong) {
  const Events other;
  const Id listener = Id::listening({"0.0.0.0"});
  const Id client = Id::connecting({"127.0.0.1", listener.port()});
  ASSERT_TRUE(is_readable(listener.events.fd(), kPatience));
  must(rdma_migrate_id(listener, other.get()));
  EXPECT_FALSE(is_readable(listener.events.fd()));
  const Id server(other.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
  server.create_qp();
  must(rdma_accept(server, nullptr));
  client.events.expect(RDMA_CM_EVENT_ESTABLISHED);
}

TEST(CmChannels, AThreadThatWaitsCanBeCancelled) {
  const Id id;
  const auto wait = [](void* channel) -> void* {
    rdma_cm_event* event = nullptr;
    rdma_get_cm_event(static_cast<rdma_event_channel*>(channel), &event);
    return nullptr;
  };
  pthread_t thread{};
  void* result = nullptr;
  must(pthread_create(&thread, nullptr, wait, id.events.get()));
  must(pthread_cancel(thread));
  must(pthread_join(thread, &result));
  EXPECT_EQ(result, PTHREAD_CANCELED);
  start_resolving(id);
  id.events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
}

/// Unlike Events::next() this does not poll first, so the thread may take the MADs itself.
rdma_cm_event_type block_for_event(const Id& id) {
  rdma_cm_event* event = nullptr;
  must(rdma_get_cm_event(id.events.get(), &event));
  const rdma_cm_event_type type = event->event;
  must(rdma_ack_cm_event(event));
  return type;
}

TEST(CmChannels, AThreadThatBlocksKeepsNothingFromThoseThatPoll) {
  const Id listener = Id::listening({"0.0.0.0"});
  for (int round = 0; round < 100; ++round) {
    const Id client = Id::towards({"127.0.0.1", listener.port()});
    std::jthread blocker([&] {
      must(rdma_connect(client, nullptr));
      EXPECT_EQ(block_for_event(client), RDMA_CM_EVENT_ESTABLISHED);
    });
    const Id server = listener.accept();
    EXPECT_EQ(block_for_event(server), RDMA_CM_EVENT_ESTABLISHED);
    must(rdma_disconnect(server));
    blocker.join();
    client.events.expect(RDMA_CM_EVENT_DISCONNECTED);
  }
}

TEST(CmChannels, ThreadsConnectSideBySide) {
  std::atomic<int> done = 0;
  const auto work = [&] {
    for (int round = 0; round < 25; ++round, ++done) const Connected pair;
  };
  { const std::array threads{std::jthread(work), std::jthread(work), std::jthread(work)}; }
  EXPECT_EQ(done, 75);
}

}  // namespace verbatim::test::channels
