// Built with ThreadSanitizer. The last test has a bug for it to find.

#include <thread>

#include "support/queue_pair.h"

namespace verbatim::test {
namespace {

constexpr uint32_t kBytes = 3000;
constexpr int kRounds = 50;

/// Only completions order this thread's use of its buffers with the device's.
void converse(const Endpoint& end, ibv_comp_channel* channel) {
  for (int round = 0; round < kRounds; ++round) {
    const Region passing(end.device->pd);
    post_receive(end.qp, end.memory.sge(0, kBytes));
    must(ibv_req_notify_cq(end.receive_cq, 0));
    std::ranges::copy(pattern(kBytes, round), passing.data());
    ASSERT_EQ(end.run(Work::send(passing.sge(0, kBytes))), IBV_WC_SUCCESS);
    while (channel != nullptr && !is_readable(channel->fd, kPatience)) continue;
    if (channel != nullptr) await_notification(channel);
    await_success(end.receive_cq);
    ASSERT_EQ(Bytes(end.memory.data(), end.memory.data() + kBytes), pattern(kBytes, round));
  }
}

TEST(Threaded, TwoThreadsExchangeMessages) {
  const Device device;
  const auto channel = own(ibv_create_comp_channel(device.context));
  const Pair pair(device, {.channel = channel}, EndpointOptions{});
  const std::jthread other([&] { converse(pair.a, channel); });
  converse(pair.b, nullptr);
}

TEST(Threaded, ThreadsCreateObjectsAtOnce) {
  const Device device;
  const auto create = [&] {
    for (int round = 0; round < 5; ++round) {
      const Pair pair(device);
      EXPECT_EQ(pair.a.run(Work::read(pair.a.memory.sge(0, kBytes), pair.b.memory.remote())),
                IBV_WC_SUCCESS);
      const auto address = device.create_ah(device.address());
    }
  };
  const std::jthread first(create);
  const std::jthread second(create);
}

TEST(Threaded, OneThreadPostsAndAnotherPolls) {
  const Device device;
  const Pair pair(device);
  const Region& source = pair.b.memory;
  source.write(0, pattern(kBytes));
  const std::jthread poller([&] {
    const ibv_wc done = await_success(pair.a.send_cq);
    const auto* data = reinterpret_cast<const uint8_t*>(done.wr_id);
    EXPECT_EQ(Bytes(data, data + kBytes), pattern(kBytes));
  });
  Work::read(pair.a.memory.sge(0, kBytes), source.remote())
      .id(pair.a.memory.address())
      .post(pair.a.qp);
}

TEST(Threaded, RacesOnARegisteredBuffer) {
  const Device device;
  const Pair pair(device);
  uint64_t& word = pair.a.memory.word();
  const std::jthread first([&] { ++word; });
  const std::jthread second([&] { ++word; });
}

}  // namespace
}  // namespace verbatim::test
