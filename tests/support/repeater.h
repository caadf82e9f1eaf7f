#pragma once

#include <atomic>
#include <functional>
#include <thread>

namespace verbatim::test {

/// A thread that does one thing again and again, for as long as this lasts.
class Repeater {
 public:
  explicit Repeater(const std::function<void()>& step)
      : thread_([this, step](const std::stop_token& token) {
          for (; !token.stop_requested(); ++steps_) step();
        }) {}

  /// Returns once a whole step has begun and ended.
  void await_step() const {
    for (const uint64_t seen = steps_; steps_ < seen + 2;) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

  /// Gives the number of steps taken.
  uint64_t stop() {
    thread_ = {};
    return steps_;
  }

 private:
  std::atomic<uint64_t> steps_{0};
  std::jthread thread_;
};

}  // namespace verbatim::test
