#include <gtest/gtest.h>

#include <mutex>
#include <thread>

#include "os/biased_lock.h"

namespace verbatim::os::biased_lock_concurrent_test {

TEST(BiasedLock, ExcludesAThreadThatArrivesWhileItsOwnerIsAtWork) {
  constexpr int kRounds = 200;
  constexpr uint64_t kVisits = 500;
  for (int round = 0; round < kRounds; ++round) {
    BiasedLock lock;
    volatile uint64_t total = 0;
    const auto add = [&] {
      const std::lock_guard guard(lock);
      total = total + 1;
    };
    add();
    std::atomic<bool> done = false;
    std::jthread other([&] {
      for (uint64_t visit = 0; visit < kVisits; ++visit) add();
      done = true;
    });
    uint64_t own = 1;
    for (; !done; ++own) add();
    other.join();
    ASSERT_EQ(uint64_t{total}, own + kVisits);
  }
}

}  // namespace verbatim::os::biased_lock_concurrent_test
