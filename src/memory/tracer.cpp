#include "memory/tracer.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <utility>

#include "os/memory_map.h"
#include "os/signals.h"
#include "os/waiting.h"

/// glibc's clone(), under the name that sanitizers do not intercept.
extern "C" int __clone(int (*)(void*), void*, int, void*, ...);  // NOLINT(*-reserved-identifier)

namespace verbatim::memory {
namespace {

using os::sys;

constexpr std::chrono::milliseconds kCheckInterval{5};

/// After unshare(CLONE_NEWPID) a child cannot see us, and the first one's end is the namespace's.
bool children_start_elsewhere() {
  return os::FileId::at("/proc/thread-self/ns/pid_for_children") !=
         os::FileId::at("/proc/thread-self/ns/pid");
}

}  // namespace

int Tracer::Link::main(void* self) {
  sys(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  Link& link = *static_cast<Link*>(self);
  if (sys(SYS_getppid) != link.process_ || sys(SYS_tgkill, link.process_, link.starter_, 0) != 0) {
    return 0;
  }
  // A sandbox may kill us for trying ptrace. This limit also stops a piped core dump.
  const rlimit no_core{1, 1};
  sys(SYS_setrlimit, RLIMIT_CORE, &no_core);
  link.job_(link, link.data_);
  return 0;
}

void Tracer::Link::announce(Stage stage) {
  stage_ = stage;
  os::futex_wake(stage_);
}

bool Tracer::Link::ask_leave() {
  if (std::exchange(asked_leave_, true)) return false;
  announce(Stage::kNeedsLeave);
  while (stage_ == Stage::kNeedsLeave) os::futex_wait(stage_, Stage::kNeedsLeave, kCheckInterval);
  return true;
}

void Tracer::Link::report(bool success) { announce(success ? Stage::kSucceeded : Stage::kFailed); }

void Tracer::Link::await_dismissal() const {
  for (Stage stage{}; (stage = stage_) != Stage::kDismissed;) {
    os::futex_wait(stage_, stage, std::chrono::seconds(1));
  }
}

bool Tracer::start(Link& link, Job job, void* data) {
  using Stage = Link::Stage;
  if (children_start_elsewhere()) return false;
  link_ = &link;
  link.process_ = static_cast<pid_t>(sys(SYS_getpid));
  link.starter_ = static_cast<pid_t>(sys(SYS_gettid));
  link.job_ = job;
  link.data_ = data;
  const os::SignalsBlocked inherited_by_the_tracer;
  // With no exit signal, the program gets no SIGCHLD and its wait() calls do not see this child.
  pid_ = __clone(&Link::main, link.stack_.end(), CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_UNTRACED,
                 &link);
  while (pid_ > 0) {
    os::futex_wait(link.stage_, Stage::kWorking, kCheckInterval);
    const Stage stage = link.stage_;
    if (stage == Stage::kSucceeded || stage == Stage::kFailed) return stage == Stage::kSucceeded;
    if (stage == Stage::kNeedsLeave) {
      // Asked only on need, since it replaces a setting that the program may have made.
      sys(SYS_prctl, PR_SET_PTRACER, pid_);
      link.announce(Stage::kWorking);
    } else if (sys(SYS_wait4, pid_, nullptr, __WALL | WNOHANG, nullptr) != 0) {
      pid_ = 0;
    }
  }
  return false;
}

Tracer::~Tracer() {
  if (pid_ <= 0) return;
  link_->announce(Link::Stage::kDismissed);
  os::sys_retry(SYS_wait4, pid_, nullptr, __WALL, nullptr);
}

}  // namespace verbatim::memory
