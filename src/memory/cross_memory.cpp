#include "memory/cross_memory.h"

#include <sys/file.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <string_view>

#include "os/waiting.h"

namespace verbatim::memory {
namespace {

std::array<char, 32> proc_path(pid_t process, const char* name) {
  std::array<char, 32> path{};
  std::snprintf(path.data(), path.size(), "/proc/%d/%s", process, name);
  return path;
}

bool is_traced_by_us(pid_t target) {
  constexpr std::string_view kField = "\nTracerPid:\t";
  const os::Fd file(os::open_raw(proc_path(target, "status").data(), O_RDONLY));
  std::array<char, 512> buffer;
  const long size = os::sys_retry(SYS_read, file.get(), buffer.data(), buffer.size());
  const std::string_view text(buffer.data(), std::max(size, 0L));
  const size_t field = text.find(kField);
  pid_t thread = 0;
  if (field != text.npos) std::from_chars(&text[field] + kField.size(), text.end(), thread);
  return thread != 0 && os::sys(SYS_tgkill, os::sys(SYS_getpid), thread, 0) == 0;
}

}  // namespace

CrossMemoryLock CrossMemoryLock::for_access(pid_t target) {
  // A tracer such as strace may have stopped the very move that it would be waiting for.
  return {proc_path(target, "maps").data(), LOCK_SH, [&] { return is_traced_by_us(target); }};
}

CrossMemoryLock CrossMemoryLock::for_move(os::Time deadline) {
  return {"/proc/self/maps", LOCK_EX, [&] { return os::Clock::now() >= deadline; }};
}

CrossMemoryLock::CrossMemoryLock(const char* path, int mode, os::FunctionRef<bool()> gives_up)
    : file_(os::open_raw(path, O_RDONLY)) {
  for (os::Backoff backoff;; backoff.wait()) {
    signals_blocked_.emplace();
    const long result = os::sys(SYS_flock, file_.get(), mode | LOCK_NB);
    held_ = result == 0;
    if (result != -EWOULDBLOCK || gives_up()) return;
    signals_blocked_.reset();
  }
}

// Closing is not enough: another thread may have forked.
CrossMemoryLock::~CrossMemoryLock() {
  if (held_) os::sys(SYS_flock, file_.get(), LOCK_UN);
}

}  // namespace verbatim::memory
