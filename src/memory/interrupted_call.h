#pragma once

#include <sys/user.h>

#include <cstdint>

namespace verbatim::memory {

/// Hides a ptrace stop from the system call that it interrupted.
///
/// The kernel restarts most calls by itself. But epoll_wait() and a few others fail with EINTR,
/// and a blocking write() that has moved some bytes returns short. This rewrites the stopped
/// thread's registers so that it finishes the call instead. Returns whether it changed them.
bool hide_interruption(user_regs_struct& registers, int64_t now_ns);

}  // namespace verbatim::memory
