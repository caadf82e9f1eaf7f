#include <fcntl.h>

#include <future>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class Channels : public DeviceTest {
 protected:
  void send(unsigned flags = 0) const {
    must(try_receive(b.qp, {}));
    EXPECT_EQ(a.run(Work(IBV_WR_SEND).with(flags)), IBV_WC_SUCCESS);
  }
  static void arm(ibv_cq* cq, bool solicited_only = false) {
    must(ibv_req_notify_cq(cq, static_cast<int>(solicited_only)));
  }
  /// Takes an event and leaves it unacknowledged.
  ibv_cq* get_event() const {
    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    return ibv_get_cq_event(channel, &cq, &cq_context) == 0 ? cq : nullptr;
  }
  template <class Result>
  static bool is_blocked(const std::future<Result>& call) {
    return call.wait_for(std::chrono::milliseconds(5)) == std::future_status::timeout;
  }

  Owned<ibv_comp_channel> channel = own(ibv_create_comp_channel(context));
  Pair pair{device, {.channel = channel}};
  Endpoint& a = pair.a;
  Endpoint& b = pair.b;
};

TEST_F(Channels, ArmingIsForOneCompletion) {
  arm(b.receive_cq);
  arm(b.receive_cq);
  EXPECT_TRUE(stays_quiet(channel->fd));
  send();
  send();
  EXPECT_EQ(await_notification(channel), b.receive_cq.get());
  EXPECT_TRUE(stays_quiet(channel->fd));
}

TEST_F(Channels, ArmingAQueueThatHoldsCompletionsRaisesAnEvent) {
  send();
  arm(b.receive_cq, true);
  EXPECT_TRUE(stays_quiet(channel->fd));
  arm(b.receive_cq);
  if (!is_hostile()) {
    EXPECT_EQ(await_notification(channel), b.receive_cq.get());
  }
  EXPECT_TRUE(stays_quiet(channel->fd));
}

TEST_F(Channels, ArmingAfterAnEventRaisesAnotherOnlyIfThePollLeavesSomething) {
  if (is_hostile()) GTEST_SKIP() << "the specification does not promise it";
  arm(b.receive_cq);
  send();
  send();
  for (int left = 2; left > 0; --left) {
    EXPECT_EQ(await_notification(channel), b.receive_cq.get());
    arm(b.receive_cq);
    EXPECT_TRUE(stays_quiet(channel->fd));
    await_success(b.receive_cq);
  }
  EXPECT_TRUE(stays_quiet(channel->fd));
}

TEST_F(Channels, EventsNameTheirQueueAndItsContext) {
  a.send_cq->cq_context = this;
  arm(a.send_cq);
  send();
  arm(b.receive_cq);
  send();
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  must(ibv_get_cq_event(channel, &cq, &cq_context));
  ibv_ack_cq_events(cq, 1);
  EXPECT_EQ(cq, a.send_cq.get());
  EXPECT_EQ(cq_context, this);
  EXPECT_EQ(await_notification(channel), b.receive_cq.get());
}

TEST_F(Channels, SolicitedOnlyWaitsForASolicitedMessageOrAnError) {
  arm(b.receive_cq, true);
  arm(a.send_cq, true);
  send();
  EXPECT_TRUE(stays_quiet(channel->fd));
  send(IBV_SEND_SOLICITED);
  EXPECT_EQ(await_notification(channel), b.receive_cq.get());
  EXPECT_TRUE(stays_quiet(channel->fd));
  Work::send({0, 8, 0}).post(a.qp);
  EXPECT_EQ(await_notification(channel), a.send_cq.get());
}

TEST_F(Channels, ArmingForAnyCompletionIsNotNarrowedLater) {
  arm(b.receive_cq);
  arm(b.receive_cq, true);
  send();
  EXPECT_EQ(await_notification(channel), b.receive_cq.get());
}

TEST_F(Channels, ArmingSurvivesAResize) {
  arm(b.receive_cq);
  must(ibv_resize_cq(b.receive_cq, 1000));
  send();
  EXPECT_EQ(await_notification(channel), b.receive_cq.get());
}

TEST_F(Channels, HonourNonBlocking) {
  must(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
  EXPECT_EQ(get_event(), nullptr);
  EXPECT_EQ(errno, EAGAIN);
  arm(b.receive_cq);
  send();
  EXPECT_EQ(await_notification(channel), b.receive_cq.get());
  EXPECT_EQ(get_event(), nullptr);
}

TEST_F(Channels, BlockByDefault) {
  arm(b.receive_cq);
  auto event = std::async(std::launch::async, [&] { return get_event(); });
  EXPECT_TRUE(is_blocked(event));
  send();
  EXPECT_EQ(event.get(), b.receive_cq.get());
  ibv_ack_cq_events(b.receive_cq, 1);
}

TEST_F(Channels, KeepEveryEventUntilItIsRead) {
  constexpr int kEvents = 20'000;
  for (int i = 0; i < kEvents; ++i) {
    arm(a.send_cq);
    ASSERT_EQ(a.run(Work(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);
  }
  for (int i = 0; i < kEvents; ++i) ASSERT_EQ(await_notification(channel), a.send_cq.get());
  EXPECT_TRUE(stays_quiet(channel->fd));
}

TEST_F(Channels, ForgetTheUnreadEventsOfADestroyedQueue) {
  arm(b.receive_cq);
  send();
  b.qp.reset();
  b.receive_cq.reset();
  const auto successor = device.create_cq(1, channel);
  must(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
  EXPECT_EQ(get_event(), nullptr);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(Channels, DestroyingAQueueWaitsForItsEventsToBeAcknowledged) {
  arm(b.receive_cq);
  send();
  ibv_cq* cq = get_event();
  b.qp.reset();
  auto result = std::async(std::launch::async, ibv_destroy_cq, b.receive_cq.release());
  EXPECT_TRUE(is_blocked(result));
  EXPECT_EQ(refusal(ibv_alloc_pd(context)), 0) << "other verbs go on meanwhile";
  ibv_ack_cq_events(cq, 1);
  EXPECT_EQ(result.get(), 0);
}

TEST_F(Channels, DestroyingAQpWaitsForItsEventsToBeAcknowledged) {
  EXPECT_EQ(a.run(Work::write(a.memory.sge(0, 8), {})), IBV_WC_REM_ACCESS_ERR);
  ibv_async_event event{};
  must(ibv_get_async_event(context, &event));
  auto result = std::async(std::launch::async, ibv_destroy_qp, b.qp.release());
  EXPECT_TRUE(is_blocked(result));
  ibv_ack_async_event(&event);
  EXPECT_EQ(result.get(), 0);
}

TEST_F(Channels, TheUnreadEventsOfADestroyedQpAreForgotten) {
  EXPECT_EQ(a.run(Work::write(a.memory.sge(0, 8), {})), IBV_WC_REM_ACCESS_ERR);
  b.qp.reset();
  const Endpoint successor(device);
  must(fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
  ibv_async_event event{};
  EXPECT_EQ(ibv_get_async_event(context, &event), -1);
  EXPECT_EQ(errno, EAGAIN);
}

}  // namespace
}  // namespace verbatim::test
