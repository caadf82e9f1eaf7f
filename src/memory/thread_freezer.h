#pragma once

#include <sys/types.h>

#include <span>

#include "memory/tracer.h"
#include "os/clock.h"
#include "os/mapping.h"
#include "os/signals.h"

namespace verbatim::memory {

struct FrozenThread {
  pid_t tid;
  int signal;  ///< One that it was about to take, to be given back.
  uint64_t stack_pointer;
  uint64_t thread_pointer;
};

/// For as long as it lasts, no other thread of the program runs, and this one takes no signal.
///
/// With no other threads that costs nothing. Otherwise a tracer stops them.
/// Meanwhile the caller must not allocate or take locks.
class ThreadFreezer {
 public:
  /// `spared` is a thread of ours that the caller keeps quiet in another way, or zero.
  ThreadFreezer(pid_t spared, os::Duration patience);
  ThreadFreezer(const ThreadFreezer&) = delete;

  /// False under a debugger, in a sandbox without ptrace, or if a thread would not stop.
  explicit operator bool() const { return frozen_; }
  std::span<const FrozenThread> threads() const;

  /// Not counting the spared one, which must exist.
  static size_t count_program_threads();
  static bool needs_tracer(pid_t spared);

 private:
  struct Job;

  bool run_tracer(pid_t spared, os::Duration patience);

  os::SignalsBlocked signals_blocked_;
  os::Mapping memory_;
  Tracer tracer_;
  bool frozen_ = false;
};

}  // namespace verbatim::memory
