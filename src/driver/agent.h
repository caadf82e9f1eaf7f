#pragma once

#include <poll.h>
#include <pthread.h>

#include "driver/event_pipe.h"
#include "memory/shared_pages.h"
#include "nic/nic.h"

namespace verbatim::driver {

class Driver;

/// The one thread that we add to a program. It sleeps, except to do what only something inside
/// this process can: move a busy region's pages, run an atomic on pages that cannot move, or take a
/// MAD. Its death is the process's, as peers see it.
///
/// Moves do not stop it, and it and its driver lie in the heap, which may be moving. So outside
/// SharedPages::lock() it uses only its stack.
class Agent {
 public:
  /// Work that a higher layer has for the agent. It runs while no pages move.
  class Chore {
   public:
    virtual ~Chore() = default;
    virtual void run_chore() = 0;
  };
  using Triggers = std::array<int, 2>;

  explicit Agent(Driver& driver);
  Agent(const Agent&) = delete;
  ~Agent();

  /// Has the agent end the process once the program's own threads have all gone. The kernel
  /// would otherwise keep it for the agent's sake.
  void main_thread_left();

  /// Runs the chore, in place of any other, whenever one of the descriptors is readable.
  void take_on(Chore& chore, Triggers triggers);
  void give_up(const Chore& chore);

 private:
  void run();
  void run_chore(std::span<pollfd, 2> triggers);
  void serve(Driver& driver, memory::SharedPages& pages, fabric::Event task);
  void run_atomic(QpNumber number);
  void wake() { tasks_.post({raw(nic::AgentTask::kLookAround), 0}); }

  Driver& driver_;
  EventPipe tasks_;
  /// Both are under SharedPages::lock().
  Chore* chore_ = nullptr;
  Triggers triggers_{-1, -1};
  pthread_t thread_{};
  std::atomic<pid_t> tid_{0};
  std::atomic<bool> stopping_{false};
  std::atomic<bool> outlives_main_{false};
};

}  // namespace verbatim::driver
