// The queues that processes share, with producers that are stopped or killed at each step.

#include <set>

#include "races/schedule.h"
#include "unit/ring_memory.h"
#include "unit/sparse.h"

namespace verbatim::nic::ring_races {

TEST(RingRaces, CompletionsArriveOnceAndInOrderThoughAProducerDies) {
  constexpr uint16_t kProducers = 3;
  constexpr uint32_t kEach = 8;
  uint32_t refusals = 0, cut_short = 0;
  for_each_seed(1500, [&](Schedule& schedule) {
    OwnedCompletionRing cq(2U << schedule.below(3));
    std::array<uint32_t, kProducers> pushed{}, polled{};
    int running = kProducers;
    for (uint16_t producer = 0; producer < kProducers; ++producer) {
      const auto produce = [&, producer] {
        while (pushed[producer] < kEach) {
          ++(cq.ring.push({.slot = producer, .bytes = pushed[producer]}) ? pushed[producer]
                                                                         : refusals);
        }
      };
      schedule.spawn_until(producer == 0 ? schedule.below(40) : UINT64_MAX, produce, [&] {
        --running;
        schedule.die();
      });
    }
    schedule.spawn([&] {
      for (; running > 0 || cq.ring.filled(cq.head); os::interleave()) {
        EXPECT_FALSE(cq.ring.filled(cq.head + cq.place.entries - 1)) << "over capacity";
        if (const auto completion = cq.poll()) {
          EXPECT_EQ(completion->bytes, polled.at(completion->slot)++);
        }
      }
    });
    schedule.run();
    // The one that died may have done so just after its completion went in.
    EXPECT_LE(polled[0] - pushed[0], 1);
    EXPECT_EQ(polled[1], kEach);
    EXPECT_EQ(polled[2], kEach);
    cut_short += polled[0] - pushed[0];
  });
  expect_reached({refusals, cut_short});
}

/// A producer stops at `step` while `traffic` identical completions pass and `left` stay behind.
/// Afterwards the ring must take exactly its capacity, and give it all back.
void stop_a_producer(Completion completion, uint32_t step, uint32_t traffic, uint32_t left) {
  constexpr uint32_t kCapacity = 3;
  OwnedCompletionRing cq(kCapacity + 1);
  uint32_t pushed = 0, polled = 0;
  const auto push = [&] { return cq.ring.push(completion) && ++pushed != 0; };
  const auto pass = [&](uint32_t count) {
    for (; count > 0; --count) {
      push();
      while (cq.poll()) ++polled;
    }
  };
  pass(kCapacity);  // The next push has to renew the producers' guess at the head.
  Schedule schedule(0);
  schedule.spawn_until(step, push, [&] {
    pass(traffic);
    for (uint32_t count = 0; count < left; ++count) push();
  });
  schedule.run();
  for (uint32_t count = 0; count <= 2 * kCapacity; ++count) push();
  EXPECT_EQ(pushed - polled, kCapacity);
  while (cq.poll()) ++polled;
  EXPECT_EQ(polled, pushed);
}

TEST(RingRaces, AProducerStoppedUntilTheLapsRepeatDoesNoHarm) {
  constexpr uint32_t kUntilLapsRepeat = 4 * 256;
  const Completion with_immediate{
      .opcode = IBV_WC_RECV, .flags = IBV_WC_WITH_IMM, .kind = Completion::kReceive};
  for (const Completion completion : {Completion{}, with_immediate}) {
    for (uint32_t step = 0; step < 6; ++step) {
      for (uint32_t traffic = kUntilLapsRepeat - 5; traffic < kUntilLapsRepeat + 3; ++traffic) {
        for (const uint32_t left : {0, 2, 3}) {
          stop_a_producer(completion, step, traffic, left);
          ASSERT_FALSE(HasFailure()) << "step " << step << ", " << traffic << " + " << left;
        }
      }
    }
  }
}

TEST(RingRaces, EachReceiveIsTakenOnceOrTracedToTheSenderThatDied) {
  constexpr uint32_t kReceives = 12;
  uint64_t lost_claims = 0, recovered = 0;
  for_each_seed(2000, [&](Schedule& schedule) {
    Sparse<Coherence> coherence;
    OwnedReceiveRing queue(2U << schedule.below(2));
    std::set<uint32_t> completed;
    const auto complete = [&](uint32_t position) {
      EXPECT_TRUE(completed.insert(position).second) << "receive " << position << " is taken twice";
    };
    const auto send = [&](Reader& self) {
      for (Receive receive; completed.size() < kReceives; os::interleave()) {
        if (!queue.ring.peek(receive)) continue;
        if (!queue.ring.claim(receive, QpNumber{2}, *coherence, self)) {
          ++lost_claims;
          continue;
        }
        EXPECT_TRUE(queue.is_intact(receive));
        os::interleave();
        complete(receive.position());
        ReceiveRing::settle(self);
      }
    };
    for (uint32_t sender = 0; sender < 3; ++sender) {
      Reader* self = coherence->add_reader(fabric::ProcessId{1 + sender});
      // The broker comes to a dead sender some time later, while the others carry on.
      const auto recover = [&, self] {
        for (uint32_t delay = schedule.below(30); delay > 0; --delay) os::interleave();
        if (const auto position = queue.ring.claimed_by(*self, *coherence)) {
          complete(*position);
          ++recovered;
        }
        schedule.die();
      };
      schedule.spawn_until(
          sender == 1 ? UINT64_MAX : schedule.below(40), [&, self] { send(*self); }, recover);
    }
    schedule.spawn([&] {
      for (; queue.tail < kReceives; os::interleave()) {
        if (queue.tail - completed.size() < queue.place.entries) queue.post();
      }
    });
    schedule.run();
    EXPECT_EQ(completed.size(), kReceives);
  });
  expect_reached({lost_claims, recovered});
}

}  // namespace verbatim::nic::ring_races
