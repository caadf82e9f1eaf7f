#include "races/schedule.h"

#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <array>
#include <utility>

#include "os/clock.h"
#include "os/interleave.h"

#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

namespace verbatim {
namespace {

constexpr uint64_t kMaxSteps = 100'000;
constexpr std::chrono::microseconds kStepTime{20};

Schedule* active = nullptr;
os::Time virtual_time;
ucontext_t home;
alignas(16) std::array<std::array<char, 96 << 10>, 8> stacks;

/// AddressSanitizer has to be told of each change of stack. Only it needs `home`'s bounds.
void arrive(void* fake_stack) {
  if (__sanitizer_finish_switch_fiber == nullptr) return;
  const void* bottom = nullptr;
  size_t size = 0;
  __sanitizer_finish_switch_fiber(fake_stack, &bottom, &size);
  if (home.uc_stack.ss_sp == nullptr) home.uc_stack = {const_cast<void*>(bottom), 0, size};
}

void switch_to(ucontext_t& to, ucontext_t& from) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake_stack, to.uc_stack.ss_sp, to.uc_stack.ss_size);
  }
  volatile bool resumed = false;
  getcontext(&from);
  if (!resumed) {
    resumed = true;
    setcontext(&to);
  }
  arrive(fake_stack);
}

}  // namespace

struct Schedule::Thread {
  Task task;
  Task meanwhile;
  uint64_t steps_left;
  bool has_stopped = false;
  uint64_t asleep_until = 0;
  bool ended = false;
  ucontext_t context{};

  void stop_once() {
    if (meanwhile && !std::exchange(has_stopped, true)) meanwhile();
  }
};

Schedule::Schedule(uint64_t seed) : random_(seed), switch_odds_(1U << below(4)) {}
Schedule::~Schedule() = default;

void Schedule::spawn_until(uint64_t step, Task task, Task meanwhile) {
  auto& stack = stacks.at(threads_.size());
  ASAN_UNPOISON_MEMORY_REGION(stack.data(), stack.size());
  threads_.push_back(std::make_unique<Thread>(Thread{std::move(task), std::move(meanwhile), step}));
  ucontext_t& context = threads_.back()->context;
  getcontext(&context);
  context.uc_stack = {stack.data(), 0, stack.size()};
  makecontext(&context, enter, 0);
}

void Schedule::enter() {
  arrive(nullptr);
  Thread& self = *active->running_;
  self.task();
  self.stop_once();
  active->die();
}

void Schedule::die() {
  running_->ended = true;
  leave();
}

void Schedule::leave() { switch_to(home, running_->context); }

void Schedule::step() {
  Thread& self = *running_;
  ++steps_;
  virtual_time += kStepTime;
  if (self.steps_left-- == 0) self.stop_once();
  // Many races need one thread to stand still while others go a long way.
  if (one_in(24)) {
    self.asleep_until = steps_ + below(80);
  } else if (!one_in(switch_odds_)) {
    return;
  }
  leave();
}

Schedule::Thread* Schedule::choose() {
  const size_t start = below(threads_.size());
  Thread* chosen = nullptr;
  for (size_t i = 0; i < threads_.size(); ++i) {
    Thread* thread = threads_[(start + i) % threads_.size()].get();
    if (thread->ended) continue;
    if (thread->asleep_until <= steps_) return thread;
    chosen = thread;
  }
  return chosen;
}

void Schedule::run() {
  active = this;
  while (steps_ < kMaxSteps && (running_ = choose()) != nullptr) switch_to(running_->context, home);
  active = nullptr;
  EXPECT_LT(steps_, kMaxSteps) << "the threads never end";
}

void for_each_seed(uint64_t seeds, const std::function<void(Schedule&)>& scenario) {
  uint64_t seed = 0;
  if (std::getenv("TEST_SOAK") != nullptr) seeds *= 100;
  if (const char* only = std::getenv("TEST_SEED")) seeds = (seed = std::stoull(only)) + 1;
  for (; seed < seeds; ++seed) {
    Schedule schedule(seed);
    scenario(schedule);
    ASSERT_FALSE(testing::Test::HasFailure()) << "repeat this with TEST_SEED=" << seed;
  }
}

void expect_reached(std::initializer_list<uint64_t> counts) {
  if (std::getenv("TEST_SEED") != nullptr || testing::Test::HasFailure()) return;
  for (const uint64_t& count : counts) {
    EXPECT_GT(count, 0) << "no seed reaches case " << &count - counts.begin();
  }
}

// The linker's --wrap sends the product's calls here.

extern "C" int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
extern "C" int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  if (active == nullptr) return __real_pthread_mutex_lock(mutex);
  while (pthread_mutex_trylock(mutex) != 0) active->step();
  return 0;
}

os::Time real_now() asm("__real__ZNSt6chrono3_V212steady_clock3nowEv");
os::Time wrapped_now() asm("__wrap__ZNSt6chrono3_V212steady_clock3nowEv");
os::Time wrapped_now() { return active == nullptr ? real_now() : virtual_time; }

}  // namespace verbatim

void verbatim::os::interleave() {
  if (active != nullptr) active->step();
}
