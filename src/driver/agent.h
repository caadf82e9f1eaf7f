#pragma once

#include <pthread.h>

#include "driver/event_pipe.h"
#include "nic/nic.h"

namespace verbatim::driver {

class Driver;

/// The one thread that we add to a program. It sleeps, except to do what only something inside
/// this process can: move a busy region's pages, or run an atomic on pages that cannot move.
/// Its death is the process's, as peers see it.
class Agent {
 public:
  explicit Agent(Driver& driver);
  Agent(const Agent&) = delete;
  ~Agent();

  /// Has the agent end the process once the program's own threads have all gone. The kernel
  /// would otherwise keep it for the agent's sake.
  void main_thread_left();

 private:
  void run();
  void serve(fabric::Event task);
  void run_atomic(QpNumber number);
  void wake() { tasks_.post({raw(nic::AgentTask::kLookAround), 0}); }

  Driver& driver_;
  EventPipe tasks_;
  pthread_t thread_{};
  std::atomic<pid_t> tid_{0};
  std::atomic<bool> stopping_{false};
  std::atomic<bool> outlives_main_{false};
  robust_list_head held_{};
  robust_list liveness_entry_{};
};

}  // namespace verbatim::driver
