// Which sends a read of a pipe or a connection acquires, however the calls' steps interleave.

#include <gtest/gtest.h>

#include <random>

#include "analysis/story.h"

namespace verbatim::check::channel_test {

using enum Story::Who;
using enum trace::Transfer::Step;
using trace::Transfer;

/// The server sends 16 bytes and loads some data. The client ends by writing that data, which is a
/// race unless it has taken something that the server sent since.
class TwoMessages : public testing::Test {
 protected:
  TwoMessages() {
    send({kBegins});
    send({kEnds, 16});
    story_.load(kServer, kData);
  }

  void send(Transfer step) { story_.tell(kServer, trace::Released{kKey, step}); }
  void read(Transfer step, Story::Who who = kClient) {
    story_.tell(who, trace::Acquired{kKey, step});
  }
  void take(uint32_t bytes, uint32_t waiting) {
    read({kBegins});
    read({kEnds, bytes, waiting});
  }
  bool races() {
    story_.write(kData);
    return story_.verdict() == Story::Names{"unpublished-write"};
  }

 private:
  static constexpr Range kData{1000, 100};
  static constexpr trace::SyncKey kKey{1};

  Story story_;
};

TEST_F(TwoMessages, ASendThatHasOnlyBegunOrdersNothing) {
  send({kBegins});
  take(16, 16);
  EXPECT_TRUE(races());
}

TEST_F(TwoMessages, ASendThatIsStillUnreadOrdersNothing) {
  send({kBegins});
  send({kEnds, 4});
  take(16, 20);
  EXPECT_TRUE(races());
}

TEST_F(TwoMessages, ASendThatTcpHoldsBackOrdersNothing) {
  send({kBegins});
  send({kEnds, 4, 4});
  take(16, 16);
  EXPECT_TRUE(races());
}

TEST_F(TwoMessages, OneByteOfASendOrdersItEvenBeforeItEnds) {
  send({kBegins});
  take(17, 16);
  EXPECT_FALSE(races());
}

TEST_F(TwoMessages, AnotherReaderMayHaveTakenTheFirstMessage) {
  read({kBegins}, kHelper);
  send({kBegins});
  take(4, 16);
  EXPECT_FALSE(races());
}

TEST_F(TwoMessages, AReaderThatIsNotSeenMayHaveTakenTheFirstMessage) {
  read({kBegins});
  send({kBegins});
  read({kEnds, 4, 0});
  EXPECT_FALSE(races());
}

TEST_F(TwoMessages, ANewConnectionOnTheSamePortsStartsAfresh) {
  send({.step = kBegins, .inode = 2});
  take(16, 16);
  EXPECT_FALSE(races());
}

/// Threads take turns at the three parts of a call: its beginning, the kernel's work, and its end.
/// Calls may move nothing.
void interleave(uint32_t seed, size_t senders, size_t readers) {
  struct Caller {
    int part = 0;
    Epoch sending;
    std::vector<Epoch> bytes;
    uint32_t waiting = 0;
  };
  std::mt19937 random(seed);
  std::vector<Caller> callers(senders + readers);
  std::deque<Epoch> kernel;
  Channel channel;
  for (uint64_t tick = 1; tick < 600; ++tick) {
    const size_t index = random() % callers.size();
    Caller& caller = callers[index];
    const int part = caller.part++ % 3;
    const auto moved = static_cast<uint32_t>(caller.bytes.size());
    Clock clock;
    if (index < senders) {
      if (part == 0) clock.include(caller.sending = {Agent(index), tick});
      if (part == 1) {
        caller.bytes.assign(random() % 4, caller.sending);
        kernel.insert(kernel.end(), caller.bytes.begin(), caller.bytes.end());
      } else {
        channel.release({part == 0 ? kBegins : kEnds, moved}, clock);
      }
    } else if (part == 0) {
      channel.acquire({kBegins}, clock);
      caller.waiting = kernel.size();
    } else if (part == 1) {
      const auto end = kernel.begin() + std::min<ssize_t>(random() % 12, std::ssize(kernel));
      caller.bytes.assign(kernel.begin(), end);
      kernel.erase(kernel.begin(), end);
    } else {
      channel.acquire({kEnds, moved, caller.waiting}, clock);
      for (const Epoch sent : caller.bytes) ASSERT_TRUE(clock.covers(sent)) << seed;
      if (callers.size() == 2 && moved > 0) {
        ASSERT_FALSE(clock.covers({{}, caller.bytes.back().tick + 1})) << seed;
      }
    }
  }
}

TEST(Channel, AReadAcquiresWhatItTookAndBetweenTwoThreadsNothingLater) {
  for (uint32_t seed = 0; seed < 180; ++seed) interleave(seed, 1 + seed % 3, 1 + seed / 3 % 3);
}

}  // namespace verbatim::check::channel_test
