#include "memory/range_index.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace verbatim::memory::range_index_test {

TEST(RangeIndex, FindsWhatALinearSearchFinds) {
  for (uint32_t seed = 0; seed < 12; ++seed) {
    std::mt19937_64 random(seed);
    // Small scales make ends meet exactly. The largest spans a whole address space.
    const int bits = std::array{4, 10, 46}[seed % 3];
    const auto any_range = [&] {
      const uint64_t begin = random() >> (64 - bits);
      return os::Range{begin, begin + 1 + (random() >> (64 - bits) >> random() % bits)};
    };
    RangeIndex<int> index(std::pmr::new_delete_resource());
    std::map<int, os::Range> model;
    for (int step = 0; step < 500; ++step) {
      const int id = static_cast<int>(random() % 40);
      if (const auto old = model.extract(id)) {
        index.erase(old.mapped(), id);
      } else {
        index.insert(model[id] = any_range(), id);
      }
      const os::Range query = any_range();
      std::map<int, os::Range> expected, found;
      for (const auto& [key, range] : model) {
        if (range.begin < query.end && query.begin < range.end) expected[key] = range;
      }
      index.for_each_overlapping(query, [&](os::Range range, int key) {
        EXPECT_TRUE(found.emplace(key, range).second);
        return true;
      });
      ASSERT_TRUE(found == expected) << "seed " << seed << ", step " << step;
      ASSERT_EQ(index.overlaps(query), !expected.empty()) << "seed " << seed << ", step " << step;
    }
  }
}

TEST(RangeIndex, KeepsEqualRangesApartAndStopsWhenAsked) {
  RangeIndex<int> index(std::pmr::new_delete_resource());
  for (const int id : {1, 2, 3}) index.insert({10, 20}, id);
  index.erase({10, 20}, 1);
  std::vector<int> visited;
  index.for_each_overlapping({19, 30}, [&](os::Range /*range*/, int id) {
    visited.push_back(id);
    return false;
  });
  EXPECT_EQ(visited, std::vector{2});
}

}  // namespace verbatim::memory::range_index_test
