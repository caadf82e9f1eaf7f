#pragma once

#include <mutex>

#include "os/waiting.h"

namespace verbatim::os {

/// A lock that is held across a fork. That may come in a signal handler, on top of the very frame
/// that holds the lock, so each thread knows whether it is using one.
class ForkMutex {
 public:
  static bool this_thread_is_in_one() { return entered_.load(std::memory_order_relaxed) != 0; }

  void lock() {
    count(1);
    mutex_.lock();
  }
  bool try_lock_until(Time deadline) {
    if (deadline == kNever) {
      lock();
      return true;
    }
    count(1);
    const bool locked = wait_until(deadline, [this] { return mutex_.try_lock(); });
    if (!locked) count(-1);
    return locked;
  }
  void unlock() {
    mutex_.unlock();
    count(-1);
  }

 private:
  /// A handler leaves the count as it found it, so this needs no locked instruction.
  static void count(int change) {
    entered_.store(entered_.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
  }

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local std::atomic<int> entered_;
  std::mutex mutex_;
};

}  // namespace verbatim::os
