#pragma once

#include <mutex>

#include "memory/cross_memory.h"
#include "memory/thread_freezer.h"
#include "os/waiting.h"

namespace verbatim::memory {

/// Our own thread in the program, which touches the program's memory only under `lock`.
struct QuietThread {
  pid_t tid;
  std::mutex& lock;
};

/// While it lasts and succeeds, nothing but a NIC reaches the program's pages.
class Standstill {
 public:
  /// Moving pages out can be put off. Moving them back cannot, and so is worth a longer wait.
  enum class Purpose : uint8_t { kMoveOut, kMoveBack };

  Standstill(QuietThread agent, Purpose purpose)
      : foreign_(CrossMemoryLock::for_move(
            purpose == Purpose::kMoveOut ? os::Clock::now() + kLockPatience : os::kNever)),
        agent_lock_(agent.lock, std::defer_lock),
        // An agent that keeps its lock may be waiting for our caller, inside the allocator.
        frozen_(
            os::wait_until(os::Clock::now() + kLockPatience, [&] { return agent_lock_.try_lock(); })
                ? agent.tid
                : 0,
            purpose == Purpose::kMoveOut ? kShortPatience : kLongPatience) {}

  const ThreadFreezer& frozen() const { return frozen_; }
  bool excludes_other_processes() const { return static_cast<bool>(foreign_); }

 private:
  static constexpr std::chrono::milliseconds kLockPatience{100};
  static constexpr std::chrono::milliseconds kShortPatience{200};
  static constexpr std::chrono::milliseconds kLongPatience{3000};

  CrossMemoryLock foreign_;
  std::unique_lock<std::mutex> agent_lock_;
  ThreadFreezer frozen_;
};

}  // namespace verbatim::memory
