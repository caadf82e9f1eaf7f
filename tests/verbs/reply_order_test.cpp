#include <sched.h>

#include <thread>

#include "support/peer.h"
#include "verbs/fixture.h"

/// What programs with one CQ take from the order of its entries.
namespace verbatim::test {
namespace {

using ReplyOrder = DeviceTest;

constexpr int kExchanges = 300;

/// A process that is woken on its waker's core often runs before the waker goes on.
void stay_on(int cpu) {
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  must(sched_setaffinity(0, sizeof only, &only));
}

TEST_F(ReplyOrder, ARequestCompletesBeforeItsReply) {
  const int cpu = sched_getcpu();
  Peer::fork([&](const Channel& /*test*/) {
    stay_on(cpu);
    const Peer server = Peer::fork([](const Channel& client) {
      const Device own_device;
      const auto channel = own(ibv_create_comp_channel(own_device.context));
      const Endpoint end(own_device, {.channel = channel});
      client.connect(end);
      for (int i = 0; i < kExchanges; ++i) {
        post_receive(end.qp, end.memory.sge(0, 8));
        must(ibv_req_notify_cq(end.receive_cq, 0));
        client.meet();
        await_notification(channel);
        await_success(end.receive_cq);
        ASSERT_EQ(end.run(Work::send(end.memory.sge(0, 8))), IBV_WC_SUCCESS);
      }
      client.meet();
    });
    const Device own_device;
    const Endpoint end(own_device, {.one_cq = true});
    const Remote remote = server.connect(end);
    int overtaken = 0;
    for (int i = 0; i < kExchanges; ++i) {
      const ibv_sge data = end.memory.sge(0, 8);
      post_receive(end.qp, data);
      server.meet();
      usleep(100);
      (i % 2 == 0 ? Work::send(data) : Work::write(data, remote).immediate(1)).post(end.qp);
      const ibv_wc first = await_success(end.send_cq);
      overtaken += first.opcode == IBV_WC_RECV ? 1 : 0;
      EXPECT_EQ(first.wc_flags | await_success(end.send_cq).wc_flags, 0);
    }
    server.meet();
    EXPECT_EQ(overtaken, 0);
  });
}

TEST_F(ReplyOrder, NoThreadSeesASendCompleteBeforeItsReceive) {
  const Pair pair(device, {.one_cq = true}, EndpointOptions{});
  std::atomic<int> seen = 0;
  const std::jthread poller([&] {
    for (; seen < kExchanges; ++seen) {
      await_success(pair.a.send_cq);
      EXPECT_TRUE(poll_one(pair.b.receive_cq));
    }
  });
  for (int i = 0; i < kExchanges; ++i) {
    post_receive(pair.b.qp, pair.b.memory.sge(0, 8));
    Work::send(pair.a.memory.sge(0, 8)).post(pair.a.qp);
    ASSERT_TRUE(eventually([&] { return seen > i; }));
  }
}

}  // namespace
}  // namespace verbatim::test
