#pragma once

#include <algorithm>
#include <array>
#include <mutex>

#include "link/send_engine.h"

namespace verbatim::driver {

/// QPs whose requests are waiting. Polling carries them on, much sooner than the broker would.
/// The broker knows of them all, so this list may be short.
class ParkedQps {
 public:
  bool any() const { return count_.load(std::memory_order_relaxed) != 0; }

  void add(QpNumber qp) {
    const std::lock_guard lock(lock_);
    auto* end = qps_.begin() + count_;
    if (end == qps_.end() || std::find(qps_.begin(), end, qp) != end) return;
    *end = qp;
    ++count_;
  }

  /// Gives a few of them a turn, unless another thread is doing so.
  void resume_some(nic::Nic& nic, nic::Reader& reader) {
    const std::unique_lock lock(lock_, std::try_to_lock);
    if (!lock) return;
    for (uint32_t turns = std::min<uint32_t>(count_, kTurns); turns > 0; --turns) {
      next_ = (next_ + 1) % count_;
      if (link::resume(nic, reader, qps_[next_], kRequestsPerTurn) == link::Backlog::kNone) {
        qps_[next_] = qps_[--count_];
      }
    }
  }

 private:
  static constexpr uint32_t kTurns = 8;
  static constexpr uint32_t kRequestsPerTurn = 256;

  std::atomic<uint32_t> count_{0};
  os::SpinLock lock_;
  uint32_t next_ = 0;
  std::array<QpNumber, 256> qps_{};
};

}  // namespace verbatim::driver
