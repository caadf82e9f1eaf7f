#pragma once

#include <sys/types.h>

#include <optional>

#include "os/clock.h"
#include "os/fd.h"
#include "os/function_ref.h"
#include "os/signals.h"

namespace verbatim::memory {

/// Keeps process_vm_readv() and process_vm_writev() apart from moves of their target's pages.
///
/// Those calls copy with no lock held, so a move could leave their bytes behind in the old pages.
/// The lock is a flock() on a file in the target's /proc folder: it needs no fabric, only those who
/// may reach the target can take it, and it ends with its holder. The holder takes no signal,
/// whose handler might wait for the same lock, but a thread that is still waiting does.
class CrossMemoryLock {
 public:
  /// Waits for any move in `target` to end, and holds off the next. Its tracer never waits.
  static CrossMemoryLock for_access(pid_t target);
  /// Waits until nobody is reaching into this process, but not past `deadline`.
  static CrossMemoryLock for_move(os::Time deadline);

  CrossMemoryLock(const CrossMemoryLock&) = delete;
  ~CrossMemoryLock();

  explicit operator bool() const { return held_; }

 private:
  CrossMemoryLock(const char* path, int mode, os::FunctionRef<bool()> gives_up);

  std::optional<os::SignalsBlocked> signals_blocked_;
  os::Fd file_;
  bool held_ = false;
};

}  // namespace verbatim::memory
