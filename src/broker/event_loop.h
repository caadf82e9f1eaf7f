#pragma once

#include <functional>
#include <set>
#include <unordered_map>

#include "os/clock.h"
#include "os/fd.h"

namespace verbatim::broker {

/// The broker's one thread: descriptors and timers. A callback may destroy its own Watch or Timer.
class EventLoop {
 public:
  using Callback = std::function<void()>;

  /// Calls back for as long as a descriptor is ready. It must not outlive the descriptor.
  class Watch {
   public:
    Watch(EventLoop& loop, int fd, uint32_t events, Callback callback);
    Watch(const Watch&) = delete;
    ~Watch();

   private:
    EventLoop& loop_;
    int fd_;
    uint64_t key_;
  };

  class Timer {
   public:
    Timer(EventLoop& loop, Callback callback) : loop_(loop), callback_(std::move(callback)) {}
    Timer(const Timer&) = delete;
    ~Timer() { set(os::kNever); }

    /// Replaces any earlier time.
    void set(os::Time time);
    void set_after(os::Duration delay) { set(os::Clock::now() + delay); }

   private:
    friend class EventLoop;

    EventLoop& loop_;
    Callback callback_;
    os::Time time_ = os::kNever;
  };

  EventLoop();

  void run();
  void stop() { stopped_ = true; }
  bool stopped() const { return stopped_; }

 private:
  void run_timers();
  void wait();

  os::Fd epoll_;
  os::Fd alarm_;
  os::Time alarm_time_ = os::kNever;
  uint64_t last_key_ = 0;
  std::unordered_map<uint64_t, Callback> watches_;
  std::set<std::pair<os::Time, Timer*>> timers_;
  bool stopped_ = false;
};

}  // namespace verbatim::broker
