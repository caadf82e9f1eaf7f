#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "fabric/location.h"
#include "fabric/session.h"
#include "os/clock.h"

/// What there is once in a program, and how it follows forks and the ends of threads.
namespace verbatim::driver {

class Driver;

/// Notes what `verbatim run` put in the environment. Call it as the library loads.
void start_process();

/// Registers the fork handlers, once. Those of the program and its libraries must come later, so
/// that they run with none of our locks held. The allocator's must come earlier, since the holders
/// of our locks allocate.
void follow_forks();
bool follows_forks();

/// Where this process's adapter is, or null outside `verbatim run`.
const fabric::Placement* placement();

const fabric::Sessions& sessions();

/// Whether this process has the least forgiving NIC.
bool is_hostile();

/// Null unless some object holds it.
std::shared_ptr<Driver> current_driver();
/// The process's driver, attached to the fabric now if no object holds it.
std::shared_ptr<Driver> acquire_driver();

/// Arranges for Driver::thread_left() to run when this thread ends.
void notice_thread_exit();

/// Whether the program has called ibv_fork_init(), which changes nothing but is worth reporting.
inline constinit std::atomic<bool> fork_protected{false};

/// Which of our locks a fork holds.
struct ForkLocks {
  bool process;
  bool pages;
  bool objects;
};

inline constexpr std::chrono::seconds kForkPatience{10};

/// For fork(), and for the forms of it that run no handlers by themselves. In a signal handler a
/// lock may never come free. The fork then goes on without it, and the child must use no verbs.
ForkLocks before_fork(os::Time deadline);
void after_fork(ForkLocks held, bool in_child);

}  // namespace verbatim::driver
