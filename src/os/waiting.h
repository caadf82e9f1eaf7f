#pragma once

#include <linux/futex.h>

#include <atomic>
#include <climits>
#include <cstdint>

#include "os/clock.h"
#include "os/interleave.h"
#include "os/likely.h"
#include "os/syscall.h"

namespace verbatim::os {

/// Waits for something that cannot wake us: spins, then yields, then naps.
class Backoff {
 public:
  [[gnu::noinline]] void wait() {
    interleave();
    if (rounds_ < kSpins) {
      __builtin_ia32_pause();
    } else if (rounds_ < kSpins + kYields) {
      sys(SYS_sched_yield);
    } else {
      const timespec nap = to_timespec(std::chrono::microseconds(100));
      sys(SYS_nanosleep, &nap, nullptr);
      return;
    }
    ++rounds_;
  }

 private:
  static constexpr int kSpins = 200;
  static constexpr int kYields = 100;
  int rounds_ = 0;
};

/// Returns whether `done` came true before the deadline.
template <class Condition>
bool wait_until(Time deadline, Condition done) {
  for (Backoff backoff; !done(); backoff.wait()) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

/// A lock for short sections among one process's threads. Unlocking is a plain store.
class SpinLock {
 public:
  bool try_lock() { return !locked_.exchange(true, std::memory_order_acquire); }
  void lock() {
    if (UNLIKELY(!try_lock())) contend();
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline, gnu::cold]] void contend() {
    Backoff backoff;
    while (locked_.load(std::memory_order_relaxed) || !try_lock()) backoff.wait();
  }

  std::atomic<bool> locked_{false};
};

/// Sleeps while `word` holds `value`. The word may be shared between processes.
template <class T>
void futex_wait(const std::atomic<T>& word, T value, Duration limit) {
  static_assert(sizeof word == sizeof(uint32_t));
  const timespec timeout = to_timespec(limit);
  sys(SYS_futex, &word, FUTEX_WAIT, value, &timeout);
}

template <class T>
void futex_wake(const std::atomic<T>& word) {
  sys(SYS_futex, &word, FUTEX_WAKE, INT_MAX);
}

}  // namespace verbatim::os
