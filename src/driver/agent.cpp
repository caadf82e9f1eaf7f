#include "driver/agent.h"

#include "driver/driver.h"
#include "nic/atomics.h"
#include "os/signals.h"

namespace verbatim::driver {
namespace {

/// How often it looks around when nothing could wake it.
constexpr int kCheckMs = 50;

bool is_set(const std::atomic<bool>& flag) {
  const std::lock_guard no_pages_move(memory::SharedPages::lock());
  return flag;
}

}  // namespace

Agent::Agent(Driver& driver) : driver_(driver), tasks_(driver.broker(), fabric::Handle::kAgent) {
  const auto start = [](void* self) -> void* {
    static_cast<Agent*>(self)->run();
    return nullptr;
  };
  const os::SignalsBlocked inherited_by_the_thread;
  if (const int error = pthread_create(&thread_, nullptr, start, this)) {
    fail_to(error, "start a thread");
  }
  while (tid_ == 0) os::futex_wait(tid_, 0, std::chrono::seconds(1));
  driver.pages().spare(tid_);
}

Agent::~Agent() {
  // As a thread ends, libc frees what it had.
  driver_.pages().spare(0);
  stopping_ = true;
  wake();
  driver_.broker().hang_up_reading();
  int cancellation = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  pthread_join(thread_, nullptr);
  pthread_setcancelstate(cancellation, nullptr);
}

void Agent::main_thread_left() {
  outlives_main_ = true;
  wake();
}

void Agent::take_on(Chore& chore, Triggers triggers) {
  const std::lock_guard lock(memory::SharedPages::lock());
  chore_ = &chore;
  triggers_ = triggers;
  wake();
}

void Agent::give_up(const Chore& chore) {
  const std::lock_guard lock(memory::SharedPages::lock());
  if (chore_ != &chore) return;
  chore_ = nullptr;
  triggers_ = {-1, -1};
  wake();
}

void Agent::run_chore(std::span<pollfd, 2> triggers) {
  const std::lock_guard no_pages_move(memory::SharedPages::lock());
  try {
    if (chore_ != nullptr) chore_->run_chore();
  } catch (const std::exception&) {
    // It is out of memory, and runs again when its descriptors call for that.
  }
  for (size_t i = 0; i < triggers.size(); ++i) {
    const bool broken = (triggers[i].revents & ~POLLIN) != 0;
    triggers[i] = {broken ? -1 : triggers_[i], POLLIN, 0};
  }
}

void Agent::run() {
  pthread_setname_np(pthread_self(), "verbatim");
  driver_.memory().processes[driver_.self()].liveness.tie_to_this_thread();
  Driver& driver = driver_;
  memory::SharedPages& pages = driver.pages();
  std::array<pollfd, 4> waits{
      {{tasks_.fd(), POLLIN, 0}, {driver_.broker().fd(), POLLRDHUP, 0}, {-1}, {-1}}};
  auto& [tasks, broker, first_trigger, second_trigger] = waits;
  // From here on, moves spare this thread.
  tid_ = static_cast<pid_t>(os::sys(SYS_gettid));
  os::futex_wake(tid_);

  // A main thread that has left stays in the count.
  while (!is_set(outlives_main_) || memory::ThreadFreezer::count_program_threads() > 1) {
    os::sys(SYS_poll, waits.data(), waits.size(),
            is_set(outlives_main_) || tasks.fd < 0 ? kCheckMs : -1);
    if (is_set(stopping_)) return;
    if (broker.revents != 0) {
      // The broker has died, or the program has closed our descriptors and may reuse their numbers.
      if ((broker.revents & POLLNVAL) == 0) driver.announce(IBV_EVENT_DEVICE_FATAL);
      for (pollfd& wait : waits) wait.fd = -1;
      continue;
    }
    fabric::Event task{};
    if (tasks.revents == POLLIN && os::sys(SYS_read, tasks.fd, &task, sizeof task) > 0) {
      serve(driver, pages, task);
    } else if (tasks.revents != 0) {
      tasks.fd = -1;
    }
    if (task.type == raw(nic::AgentTask::kLookAround) || first_trigger.revents != 0 ||
        second_trigger.revents != 0) {
      run_chore(std::span(waits).last<2>());
    }
  }
}

void Agent::serve(Driver& driver, memory::SharedPages& pages, fabric::Event task) {
  try {
    if (task.type == raw(nic::AgentTask::kRunAtomic)) {
      run_atomic(QpNumber{task.subject});
    } else if (task.type == raw(nic::AgentTask::kPortEvent)) {
      driver.announce(ibv_event_type(task.subject));
    } else if (task.type == raw(nic::AgentTask::kShareRegion) &&
               !pages.share(nic::ContextId{task.subject})) {
      const std::lock_guard no_pages_move(memory::SharedPages::lock());
      driver.defer_sharing();
    }
  } catch (const std::exception&) {
    // Only a move can throw, and the region then stays on its slower route.
  }
}

void Agent::run_atomic(QpNumber number) {
  for (os::Backoff backoff; !is_set(stopping_); backoff.wait()) {
    const std::lock_guard no_pages_move(memory::SharedPages::lock());
    nic::Reader* reader = driver_.reader();
    if (reader == nullptr) continue;
    nic::Pipeline pipeline(driver_.nic(), *reader);
    const nic::Pinned<nic::QpView> qp = pipeline.qp(number);
    if (qp) nic::serve_mailbox(pipeline, *qp);
    if (!qp.busy) return;
  }
}

}  // namespace verbatim::driver
