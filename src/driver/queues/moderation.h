#pragma once

#include "driver/driver.h"

namespace verbatim::driver {

/// Keeps a poller from fighting a stream's sender for the CQ's cache line.
///
/// A receiver that keeps up takes that line away after every message, and the sender stalls to get
/// it back. So one that has emptied the ring leaves it alone for a moment, for as long as that
/// gathers several messages. A thread that posts may be waiting for an answer, and never waits.
class Moderation {
 public:
  void count_receive() { ++receives_; }

  /// Whether ran_dry() and wait() have anything to do.
  bool is_due() const { return receives_ >= needed_; }
  bool is_resting() const { return rest_until_ != os::Time{}; }

  void ran_dry() {
    if (UNLIKELY(is_due())) consider_rest();
  }

  /// Call this before looking at the ring.
  void wait() {
    if (UNLIKELY(is_resting())) rest();
  }

 private:
  static constexpr std::chrono::nanoseconds kRest{1000};
  static constexpr uint32_t kReceivesToBegin = 64;
  static constexpr uint32_t kReceivesToGoOn = 4;

  /// Since the last call. Each request looks up some context.
  bool has_posted() {
    const uint64_t lookups = this_thread.reader->lookups.load(std::memory_order_relaxed);
    return std::exchange(lookups_, lookups) != lookups;
  }

  [[gnu::noinline]] void consider_rest() {
    const bool streams = !has_posted() && receives_ >= kReceivesToGoOn;
    if (streams) rest_until_ = os::Clock::now() + kRest;
    needed_ = streams ? 0 : kReceivesToBegin;
    receives_ = 0;
  }

  [[gnu::noinline]] void rest() {
    const os::Time until = std::exchange(rest_until_, {});
    if (has_posted()) {
      needed_ = kReceivesToBegin;
      return;
    }
    while (os::Clock::now() < until) __builtin_ia32_pause();
  }

  /// Since the last decision, and how many there must be before the next.
  uint32_t receives_ = 0;
  uint32_t needed_ = kReceivesToBegin;
  os::Time rest_until_{};
  uint64_t lookups_ = 0;
};

}  // namespace verbatim::driver
