#pragma once

#include <csignal>
#include <cstdint>

#include "os/syscall.h"

namespace verbatim::os {

/// Holds back all of this thread's signals for a scope, glibc's own included.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    const uint64_t all = ~uint64_t{0};
    sys(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before_, sizeof all);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { sys(SYS_rt_sigprocmask, SIG_SETMASK, &before_, nullptr, sizeof before_); }

 private:
  uint64_t before_ = 0;
};

}  // namespace verbatim::os
