#include <sys/wait.h>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

constexpr uint32_t kMessage = 10'000;

/// Takes a Send, then waits while the test works on its memory.
void serve(const Channel& test) {
  const Device device;
  const auto channel = own(ibv_create_comp_channel(device.context));
  const Endpoint server(device, {.channel = channel});
  server.memory.write(2 * kMessage, pattern(kMessage, 2));
  must(ibv_req_notify_cq(server.receive_cq, 0));
  test.connect(server);
  post_receive(server.qp, server.memory.sge(0, kMessage));
  EXPECT_EQ(await_notification(channel), server.receive_cq.get());
  EXPECT_EQ(await_success(server.receive_cq).byte_len, kMessage);
  EXPECT_EQ(server.memory.read(0, kMessage), pattern(kMessage));
  test.meet();
  EXPECT_EQ(server.memory.read(kMessage, kMessage), pattern(kMessage));
  EXPECT_EQ(server.memory.word(4 * kMessage), 7);
  EXPECT_EQ(await_event(device.context).event_type, IBV_EVENT_QP_ACCESS_ERR);
}

void use_server(const Peer& peer) {
  const Device device;
  const Endpoint client(device);
  client.memory.write(0, pattern(kMessage));
  const Remote memory = peer.connect(client);
  const ibv_sge message = client.memory.sge(0, kMessage);
  EXPECT_EQ(client.run(Work::send(message)), IBV_WC_SUCCESS);
  EXPECT_EQ(client.run(Work::write(message, memory + kMessage)), IBV_WC_SUCCESS);
  EXPECT_EQ(client.run(Work::read(message, memory + 2 * kMessage)), IBV_WC_SUCCESS);
  EXPECT_EQ(client.memory.read(0, kMessage), pattern(kMessage, 2));
  EXPECT_EQ(client.run(Work::fetch_add(client.memory.sge(0, 8), memory + 4 * kMessage, 7)),
            IBV_WC_SUCCESS);
  EXPECT_EQ(client.run(Work::write(message, {memory.address, 0})), IBV_WC_REM_ACCESS_ERR);
  peer.meet();
}

TEST(AtomicsAndTransfers, ReachAProcessForkedBeforeOpening) { use_server(Peer::fork(serve)); }

TEST(AtomicsAndTransfers, ReachAProcessForkedAfterOpening) {
  const Device device;
  const Pair pair(device);
  use_server(Peer::fork(serve));
  EXPECT_EQ(pair.a.run(Work::write(pair.a.memory.sge(0, 8), pair.b.memory.remote())),
            IBV_WC_SUCCESS);
}

TEST(AtomicsAndTransfers, ReachAnotherProgram) { use_server(Peer::spawn(serve)); }

TEST(AtomicsAndTransfers, ReachAnotherHost) { use_server(Peer::spawn(serve, "--host other")); }

using Processes = DeviceTest;

TEST_F(Processes, AnotherHostHasItsOwnAddresses) {
  const Peer peer = Peer::spawn(
      [](const Channel& test) {
        const Device device;
        test.send(device.address());
        test.send(ibv_get_device_guid(device.context->device));
      },
      "--host other");
  const auto theirs = peer.receive<PortAddress>();
  EXPECT_NE(theirs.gid, device.address().gid);
  EXPECT_EQ(theirs.lid == device.port.lid, device.is_roce());
  EXPECT_NE(peer.receive<uint64_t>(), limits.node_guid);
}

TEST_F(Processes, AWaitingSendGoesThroughWhileItsSenderSleeps) {
  const Peer peer = Peer::spawn([](const Channel& test) {
    const Device device;
    const Endpoint sender(device);
    test.connect(sender);
    sender.memory.write(0, pattern(kMessage));
    Work::send(sender.memory.sge(0, kMessage)).post(sender.qp);
    test.meet();
    test.meet();
    await_success(sender.send_cq);
  });
  const Endpoint receiver(device);
  peer.connect(receiver);
  peer.meet();
  peer.stop();
  post_receive(receiver.qp, receiver.memory.sge(0, kMessage));
  EXPECT_EQ(await_success(receiver.receive_cq).byte_len, kMessage);
  EXPECT_EQ(receiver.memory.read(0, kMessage), pattern(kMessage));
  peer.resume();
  peer.meet();
}

TEST_F(Processes, ASleepingSenderIsWokenWhenItsRetriesRunOut) {
  const auto channel = own(ibv_create_comp_channel(context));
  const Pair pair(device, {.channel = channel}, [](ibv_qp_attr& set) { set.rnr_retry = 3; });
  must(ibv_req_notify_cq(pair.a.send_cq, 0));
  Work(IBV_WR_SEND).id(1).post(pair.a.qp);
  EXPECT_EQ(await_notification(channel), pair.a.send_cq.get());
  EXPECT_TRUE(completes(pair.a.send_cq, 1, IBV_WC_RNR_RETRY_EXC_ERR));
}

TEST_F(Processes, AKeyOfAnotherProcessOpensNothing) {
  const Peer peer = Peer::spawn([](const Channel& test) {
    const Device device;
    const Region secret(device.pd);
    test.send(secret.remote());
    test.send(secret.sge(0, 8));
    test.meet();
    EXPECT_TRUE(is_untouched(secret));
  });
  const Pair pair(device);
  pair.a.memory.word() = 42;
  EXPECT_TRUE(is_denied(pair, Work::write(pair.a.memory.sge(0, 8), peer.receive<Remote>())));
  EXPECT_EQ(pair.a.run(Work::read(peer.receive<ibv_sge>(), pair.a.memory.remote())),
            IBV_WC_LOC_PROT_ERR);
  peer.meet();
}

TEST_F(Processes, ResizingUnderTrafficLosesNothing) {
  constexpr uint32_t kMessages = 3000;
  constexpr uint32_t kWindow = 16;
  const Peer peer = Peer::spawn([](const Channel& test) {
    const Device device;
    const Endpoint sender(device);
    test.connect(sender);
    for (uint32_t number = 0; number < kMessages; ++number) {
      ASSERT_EQ(sender.run(Work(IBV_WR_SEND).immediate(number)), IBV_WC_SUCCESS);
    }
  });
  const auto srq = create_srq(kWindow);
  const Endpoint receiver(device, {.srq = srq});
  for (uint32_t id = 0; id < kWindow; ++id) must(try_receive(srq, {}, id));
  peer.connect(receiver);
  for (uint32_t number = 0; number < kMessages; ++number) {
    const ibv_wc completion = await_success(receiver.receive_cq);
    ASSERT_EQ(completion.wr_id, number);
    ASSERT_EQ(completion.imm_data, number);
    must(try_receive(srq, {}, number + kWindow));
    if (number % 7 != 0) continue;
    ibv_srq_attr size{.max_wr = kWindow << number % 3};
    must(ibv_modify_srq(srq, &size, IBV_SRQ_MAX_WR));
    must(ibv_resize_cq(receiver.receive_cq, static_cast<int>(size.max_wr)));
  }
}

TEST_F(Processes, AForkedChildCannotUseItsParentsQueuesOrHarmThem) {
  const auto srq = create_srq();
  const Pair pair(device);
  const Work write = Work::write(pair.a.memory.sge(0, 8), pair.b.memory.remote());
  Peer::fork([&](const Channel& /*test*/) {
    ibv_wc completion{};
    EXPECT_EQ(Work(write).try_post(pair.a.qp), EINVAL);
    EXPECT_EQ(try_receive(pair.a.qp, {}), EINVAL);
    EXPECT_EQ(try_receive(srq, {}), EINVAL);
    EXPECT_EQ(ibv_poll_cq(pair.a.send_cq, 1, &completion), -EINVAL);
    EXPECT_EQ(ibv_req_notify_cq(pair.a.send_cq, 0), EINVAL);
    EXPECT_EQ(try_move(pair.b.qp, IBV_QPS_ERR), EINVAL);
    EXPECT_EQ(ibv_destroy_qp(pair.b.qp), 0);
    EXPECT_EQ(ibv_dereg_mr(pair.b.memory.mr), 0);
    EXPECT_EQ(ibv_close_device(context), 0);
  });
  EXPECT_EQ(pair.a.run(write), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace verbatim::test
