#include "memory/cross_memory.h"

#include <sys/file.h>

#include <array>
#include <cstdio>

#include "os/waiting.h"

namespace verbatim::memory {

CrossMemoryLock CrossMemoryLock::for_access(pid_t target) {
  std::array<char, 32> path{};
  std::snprintf(path.data(), path.size(), "/proc/%d/maps", target);
  return {path.data(), LOCK_SH, os::kNever};
}

CrossMemoryLock CrossMemoryLock::for_move(os::Time deadline) {
  return {"/proc/self/maps", LOCK_EX, deadline};
}

CrossMemoryLock::CrossMemoryLock(const char* path, int mode, os::Time deadline)
    : file_(os::open_raw(path, O_RDONLY)) {
  const auto take = [&](int how) { return os::sys_retry(SYS_flock, file_.get(), how) == 0; };
  if (!file_) return;
  held_ = deadline == os::kNever ? take(mode)
                                 : os::wait_until(deadline, [&] { return take(mode | LOCK_NB); });
}

// Closing is not enough: another thread may have forked.
CrossMemoryLock::~CrossMemoryLock() {
  if (held_) os::sys(SYS_flock, file_.get(), LOCK_UN);
}

}  // namespace verbatim::memory
