#pragma once

#include "memory/tracer.h"
#include "os/mapping.h"

namespace verbatim::memory {

/// Runs code closer to this thread's next fork than any handler can.
///
/// Between the handlers and the system call, glibc takes its allocator's locks, and in the child it
/// resets those and every FILE's, which lie in the heap. So a tracer follows the thread there.
/// Without ptrace neither function is called.
class ForkEscort {
 public:
  /// Both may call nothing in libc.
  struct Steps {
    /// Runs in the tracer, while the thread waits at the system call.
    void (*last_in_parent)();
    /// Runs in the child, before its first instruction.
    void (*first_in_child)();
  };

  explicit ForkEscort(Steps steps);

  explicit operator bool() const { return following_; }

 private:
  Steps steps_;
  os::Mapping link_;
  Tracer tracer_;
  bool following_ = false;
};

}  // namespace verbatim::memory
