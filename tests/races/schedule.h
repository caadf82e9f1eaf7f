#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <vector>

namespace verbatim {

/// Runs several threads on one real one, and switches between them at os::interleave() as a seed
/// dictates. Mutexes and the clock are replaced too, so a seed always gives the same run.
class Schedule {
 public:
  using Task = std::function<void()>;

  explicit Schedule(uint64_t seed);
  Schedule(const Schedule&) = delete;
  ~Schedule();

  void spawn(Task task) { spawn_until(UINT64_MAX, std::move(task), {}); }
  /// At its `step`th interleave, or at its end, the thread stops while `meanwhile` runs.
  void spawn_until(uint64_t step, Task task, Task meanwhile);
  /// Ends the calling thread as SIGKILL would: no destructor runs.
  void die();
  /// Returns when every thread has ended. Fails the test if they never do.
  void run();

  uint32_t below(uint32_t limit) { return random_() % limit; }
  bool one_in(uint32_t odds) { return below(odds) == 0; }

  /// For the hooks in schedule.cpp.
  void step();

 private:
  struct Thread;
  static void enter();
  void leave();
  Thread* choose();

  std::mt19937_64 random_;
  uint32_t switch_odds_;
  uint64_t steps_ = 0;
  std::vector<std::unique_ptr<Thread>> threads_;
  Thread* running_ = nullptr;
};

/// Runs `scenario` with `seeds` seeds and stops at the first that fails.
/// TEST_SEED=N runs that one alone, and TEST_SOAK=1 a hundred times as many.
void for_each_seed(uint64_t seeds, const std::function<void(Schedule&)>& scenario);

/// Fails if a count of some case that the seeds are meant to reach is zero.
void expect_reached(std::initializer_list<uint64_t> counts);

}  // namespace verbatim
