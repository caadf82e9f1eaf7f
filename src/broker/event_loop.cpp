#include "broker/event_loop.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <span>

namespace verbatim::broker {

EventLoop::Watch::Watch(EventLoop& loop, int fd, uint32_t events, Callback callback)
    : loop_(loop), fd_(fd), key_(++loop.last_key_) {
  epoll_event event{events, {.u64 = key_}};
  checked(os::sys(SYS_epoll_ctl, loop.epoll_.get(), EPOLL_CTL_ADD, fd, &event), "watch a file");
  loop.watches_[key_] = std::move(callback);
}

EventLoop::Watch::~Watch() {
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
  loop_.watches_.erase(key_);
}

void EventLoop::Timer::set(os::Time time) {
  loop_.timers_.erase({std::exchange(time_, time), this});
  if (time != os::kNever) loop_.timers_.emplace(time, this);
}

EventLoop::EventLoop()
    : epoll_(checked(os::sys(SYS_epoll_create1, EPOLL_CLOEXEC), "create an epoll set")),
      alarm_(checked(os::sys(SYS_timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC), "create a timer")) {
  epoll_event event{EPOLLIN | EPOLLET, {.u64 = 0}};
  checked(os::sys(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_ADD, alarm_.get(), &event), "set a timer");
}

void EventLoop::run() {
  while (!stopped_) {
    wait();
    run_timers();
  }
}

void EventLoop::run_timers() {
  const os::Time now = os::Clock::now();
  while (!stopped_ && !timers_.empty() && timers_.begin()->first < now) {
    Timer& timer = *timers_.begin()->second;
    timer.set(os::kNever);
    Callback(timer.callback_)();
  }
}

void EventLoop::wait() {
  const os::Time now = os::Clock::now();
  const os::Time next = timers_.empty() ? os::kNever : timers_.begin()->first;
  // An alarm that rings too early costs less than setting it again for every cancelled timer.
  if (next > now && next != os::kNever && (next < alarm_time_ || alarm_time_ <= now)) {
    const itimerspec setting{{}, os::to_timespec((alarm_time_ = next).time_since_epoch())};
    timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
  }
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), next > now ? -1 : 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const auto found = watches_.find(uint64_t{event.data.u64});
    if (found != watches_.end() && !stopped_) Callback(found->second)();
  }
}

}  // namespace verbatim::broker
