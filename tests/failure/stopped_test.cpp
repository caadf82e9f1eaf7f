// A stopped process is still served, and holds up others only where docs/failure.md says so.

#include <future>

#include "failure/rounds.h"
#include "support/footprint.h"

namespace verbatim::test {
namespace {

using namespace std::chrono_literals;

TEST(StoppedPeer, IsStillServed) {
  const Peer peer = Peer::spawn([](const Channel& test) {
    const Device device;
    const Endpoint endpoint(device);
    test.connect(endpoint);
    post_receive(endpoint.qp, endpoint.memory.sge(2 * kPage, 100));
    test.send(is_moved(endpoint.memory.data()));
    test.meet();
    await_success(endpoint.receive_cq);
    EXPECT_EQ(endpoint.memory.read(2 * kPage, 100), pattern(100));
    EXPECT_EQ(endpoint.memory.word(), 5);
  });
  const Device device;
  const Endpoint endpoint(device);
  const Region& local = endpoint.memory;
  const Remote remote = peer.connect(endpoint);
  const bool is_shared = peer.receive<bool>();
  peer.stop();

  local.write(0, pattern(100));
  EXPECT_EQ(endpoint.run(Work::write(local.sge(0, 100), remote + kPage)), IBV_WC_SUCCESS);
  EXPECT_EQ(endpoint.run(Work::read(local.sge(kPage, 100), remote + kPage)), IBV_WC_SUCCESS);
  EXPECT_EQ(local.read(kPage, 100), pattern(100));
  EXPECT_EQ(endpoint.run(Work::send(local.sge(0, 100))), IBV_WC_SUCCESS);

  Work::fetch_add(local.sge(0, 8), remote, 5).post(endpoint.qp);
  if (!is_shared && has_global_atomics(device)) {
    // Only the owner can reach the real page. Other connections carry on.
    EXPECT_TRUE(stays_empty(endpoint.send_cq));
    const Pair pair(device);
    EXPECT_EQ(pair.a.run(Work::fetch_add(pair.a.memory.sge(0, 8), pair.b.memory.remote(), 1)),
              IBV_WC_SUCCESS);
    peer.resume();
  }
  EXPECT_EQ(await_completion(endpoint.send_cq).status, IBV_WC_SUCCESS);
  peer.resume();
  peer.meet();
}

TEST(StoppedPeer, HasItsWaitingSendDelivered) {
  const Peer peer = Peer::spawn([](const Channel& test) {
    const Device device;
    const Endpoint endpoint(device);
    test.connect(endpoint);
    endpoint.memory.write(0, pattern(100));
    Work::send(endpoint.memory.sge(0, 100)).post(endpoint.qp);
    test.meet();
    test.meet();
    await_success(endpoint.send_cq);
  });
  const Device device;
  const Endpoint endpoint(device);
  peer.connect(endpoint);
  peer.meet();
  peer.stop();
  post_receive(endpoint.qp, endpoint.memory.sge(0, 100));
  await_success(endpoint.receive_cq);
  EXPECT_EQ(endpoint.memory.read(0, 100), pattern(100));
  peer.resume();
  peer.meet();
}

constexpr uint32_t kLongBytes = 8 << 20;

/// Another process that has been stopped part-way through a long Write into `target`.
class StoppedPoster : public testing::Test {
 protected:
  void SetUp() override {
    poster.connect(endpoint);
    poster.send(remote_in(region));
    ASSERT_TRUE(eventually([&] {
      poster.resume();
      usleep(1000);
      poster.stop();
      return target.word(kLongBytes / 2) != target.word(kLongBytes - 8);
    }));
  }

  static void write_two_patterns_in_turn(const Channel& test) {
    const Device device;
    const Endpoint endpoint(device, {.bytes = 2 * kLongBytes});
    std::memset(endpoint.memory.data(), 1, kLongBytes);
    std::memset(endpoint.memory.data() + kLongBytes, 2, kLongBytes);
    test.connect(endpoint);
    const auto remote = test.receive<Remote>();
    size_t half = 0;
    while (endpoint.run(Work::write(endpoint.memory.sge(half, kLongBytes), remote)) == 0) {
      half = kLongBytes - half;
    }
  }

  /// Deregistration cannot be final, and so does not return, until `release`.
  void expect_deregistration_waits_for(const std::function<void()>& release) {
    auto deregistration = std::async(std::launch::async, [&] {
      region.reset();
      target.word(kLongBytes - 8) = 0;
      std::memset(target.data(), 0, kLongBytes);
    });
    EXPECT_EQ(deregistration.wait_for(20ms), std::future_status::timeout);
    expect_others_carry_on();
    release();
    deregistration.get();
    EXPECT_TRUE(is_zero(target));
  }

  void expect_others_carry_on() const {
    const Pair pair(device);
    EXPECT_EQ(pair.a.run(Work::read(pair.a.memory.sge(0, 8), target.remote())), IBV_WC_SUCCESS);
  }

  Peer poster = Peer::spawn(write_two_patterns_in_turn);
  Device device;
  Endpoint endpoint{device};
  /// Its own region keeps the pages where a late write would show.
  Region target{device.pd, kLongBytes};
  Owned<ibv_mr> region = own(ibv_reg_mr(device.pd, target.data(), kLongBytes, kFullAccess));
};

TEST_F(StoppedPoster, DelaysOnlyDeregistrationUntilItResumes) {
  expect_deregistration_waits_for([&] {
    poster.resume();
    EXPECT_EQ(poster.wait(), 0);
  });
}

TEST_F(StoppedPoster, DoesNotHangAFork) {
  const uint64_t first = target.word();
  Peer::fork([&](const Channel& /*test*/) { EXPECT_EQ(target.word()++, first); });
  EXPECT_EQ(target.word(), first);
  poster.kill();
}

TEST_F(StoppedPoster, DelaysOnlyDeregistrationUntilItIsKilled) {
  expect_deregistration_waits_for([&] { poster.kill(); });
}

}  // namespace
}  // namespace verbatim::test
