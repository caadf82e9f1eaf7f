#include <gtest/gtest.h>
#include <malloc.h>

#include <random>

#include "analysis/story.h"

namespace verbatim::check::bounds_test {

using enum Story::Who;

TEST(IntervalMap, AgreesWithAnArrayAndKeepsNoNeedlessRun) {
  std::mt19937 random(1);
  IntervalMap<int> map;
  std::array<int, 64> bytes{};
  for (int round = 0; round < 5000; ++round) {
    const uint64_t start = random() % bytes.size();
    const Range range{start, random() % (bytes.size() - start + 1)};
    const int value = static_cast<int>(random() % 3);
    value == 0 ? map.erase(range) : map.update(range, [&](Range, int& old) { old = value; });
    std::fill_n(bytes.begin() + start, range.length, value);

    std::array<int, 64> seen{};
    map.visit({0, 64}, [&](Range run, int is) { std::fill_n(&seen[run.start], run.length, is); });
    ASSERT_EQ(seen, bytes);
    size_t runs = 0;
    for (size_t i = 0; i < bytes.size(); ++i) {
      runs += bytes[i] != 0 && (i == 0 || bytes[i] != bytes[i - 1]) ? 1 : 0;
    }
    ASSERT_EQ(map.size(), runs);
  }
}

/// A right program that never reuses an address, a thread or a key to synchronise through, and
/// then one mistake. Each round is two operations.
void run_without_repeating(uint64_t rounds) {
  constexpr size_t kMostBytes = 300 << 20;
  Story story;
  const size_t before = mallinfo2().uordblks;
  for (uint64_t round = 0; round < rounds; ++round) {
    const Range bytes{round * 32, 16};
    story.store(kClient, bytes);
    story.write(bytes);
    story.notify();
    story.wait();
    story.load(kServer, bytes);
    story.signal(kServer, kHelper, round);
    story.tell(kHelper, trace::ThreadEnded{});
    if (round % 10'000 == 0) {
      ASSERT_LE(story.analyser.cells(), Analyser::kMaxCells + 2048);
      ASSERT_LE(mallinfo2().uordblks, before + kMostBytes);
    }
  }
  story.write({0, 16});
  story.store(kClient, {0, 16});
  EXPECT_EQ(story.verdict(), Story::Names{"buffer-in-flight"});
}

TEST(Memory, IsBoundedAndForgettingInventsNothing) { run_without_repeating(300'000); }
TEST(Memory, DISABLED_IsBoundedOverTenMillionOperations) { run_without_repeating(5'000'000); }

}  // namespace verbatim::check::bounds_test
