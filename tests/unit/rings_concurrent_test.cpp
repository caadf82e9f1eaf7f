#include <gtest/gtest.h>

#include <thread>

#include "unit/ring_memory.h"
#include "unit/sparse.h"

namespace verbatim::nic::rings_concurrent_test {

/// Senders take receives and complete them, as the responder does. The payload is not atomic, so
/// ThreadSanitizer checks that the rings order it.
TEST(ConcurrentRings, EachReceiveIsFilledAndCompletedOnce) {
  constexpr uint32_t kDepth = 256;
  constexpr uint32_t kReceives = 20'000;
  Sparse<Coherence> coherence;
  OwnedReceiveRing queue(kDepth);
  OwnedCompletionRing cq(2 * kDepth);
  std::vector<uint32_t> fills(kReceives);

  const auto send = [&](const std::stop_token& stop) {
    Reader& self = *coherence->add_reader(fabric::ProcessId{1});
    for (Receive receive; !stop.stop_requested();) {
      if (!queue.ring.peek(receive)) {
        std::this_thread::yield();
      } else if (queue.ring.claim(receive, QpNumber{2}, *coherence, self)) {
        EXPECT_TRUE(queue.is_intact(receive));
        ++fills[receive.position()];
        EXPECT_TRUE(cq.ring.push({.bytes = receive.position()}));
        ReceiveRing::settle(self);
      }
    }
  };
  const std::array senders{std::jthread(send), std::jthread(send), std::jthread(send)};

  for (uint32_t completed = 0; completed < kReceives; ++completed) {
    while (queue.tail < std::min(kReceives, completed + kDepth)) queue.post();
    os::wait_until(os::kNever, [&] { return cq.ring.filled(cq.head); });
    ASSERT_EQ(std::exchange(fills.at(cq.poll().value_or(Completion{}).bytes), 2), 1);
  }
}

}  // namespace verbatim::nic::rings_concurrent_test
