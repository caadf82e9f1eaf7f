#include "memory/thread_freezer.h"

#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>

#include "memory/interrupted_call.h"
#include "os/folder.h"
#include "os/waiting.h"

namespace verbatim::memory {
namespace {

using os::sys;

int64_t now_ns() {
  timespec now{};
  sys(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

/// A task folder has a link for each thread, and two more.
size_t count_threads(int folder, const char* path) {
  struct stat status;
  return sys(SYS_newfstatat, folder, path, &status, 0) == 0 ? status.st_nlink - 2 : 0;
}

bool exists(pid_t process, pid_t tid) { return sys(SYS_tgkill, process, tid, 0) == 0; }

/// A thread is listed for a while after it has let go of its memory, and the first one for ever.
bool has_exited(int task_folder, const char* name) {
  const os::Fd thread(sys(SYS_openat, task_folder, name, O_PATH | O_CLOEXEC));
  char first = 0;
  return sys(SYS_readlinkat, thread.get(), "exe", &first, 1) == -ENOENT;
}

}  // namespace

struct ThreadFreezer::Job {
  Tracer::Link link;
  pid_t spared;
  int task_folder;
  bool leader_has_exited;
  int64_t deadline;
  size_t count;
  std::array<FrozenThread, 1U << 15> threads;

  static void run(Tracer::Link& link, void* self) {
    Job& job = *static_cast<Job*>(self);
    link.report(job.freeze_all());
    link.await_dismissal();
    for (size_t i = 0; i < job.count; ++i) {
      sys(SYS_ptrace, PTRACE_DETACH, job.threads[i].tid, 0, job.threads[i].signal);
    }
  }

  /// Threads can start threads until they stop, so it takes rounds.
  bool freeze_all() {
    while (!all_are_frozen()) {
      const size_t first_new = count;
      bool going = os::for_each_numbered(task_folder, [&](const char* name, pid_t tid) {
        return !is_new_thread(tid) || interrupt(name, tid);
      });
      for (size_t i = count; i > first_new; --i) going = await_stop(i - 1) && going;
      if (!going || now_ns() > deadline) return false;
    }
    return true;
  }

  bool all_are_frozen() const {
    const size_t listed = count_threads(task_folder, ".");
    const bool spares = spared != link.starter() && exists(link.process(), spared);
    return listed == count + 1 + (spares ? 1 : 0) + (leader_has_exited ? 1 : 0);
  }

  bool is_new_thread(pid_t tid) const {
    const auto same = [&](const FrozenThread& thread) { return thread.tid == tid; };
    // The last check matters where /proc belongs to another pid namespace.
    return tid != link.starter() && tid != spared &&
           std::none_of(threads.begin(), threads.begin() + count, same) &&
           exists(link.process(), tid);
  }

  bool interrupt(const char* name, pid_t tid) {
    if (count == threads.size()) return false;
    long result = sys(SYS_ptrace, PTRACE_SEIZE, tid, 0, 0);
    if (result < 0 && (has_exited(task_folder, name) || !exists(link.process(), tid))) {
      leader_has_exited |= tid == link.process();
      sys(SYS_sched_yield);
      return true;
    }
    if (result == -EPERM && link.ask_leave()) result = sys(SYS_ptrace, PTRACE_SEIZE, tid, 0, 0);
    if (result < 0) return false;
    threads[count++] = {tid, 0, 0, 0};
    sys(SYS_ptrace, PTRACE_INTERRUPT, tid, 0, 0);
    return true;
  }

  bool await_stop(size_t index) {
    FrozenThread& thread = threads[index];
    int status = 0;
    while (sys(SYS_wait4, thread.tid, &status, __WALL | WNOHANG, nullptr) == 0) {
      if (now_ns() > deadline) return false;
      const uint64_t child_signal = 1U << (SIGCHLD - 1);
      const timespec nap = os::to_timespec(std::chrono::microseconds(200));
      sys(SYS_rt_sigtimedwait, &child_signal, nullptr, &nap, sizeof child_signal);
    }
    user_regs_struct registers;
    if (!WIFSTOPPED(status) || sys(SYS_ptrace, PTRACE_GETREGS, thread.tid, 0, &registers) < 0) {
      thread = threads[--count];
      return true;
    }
    if (status >> 16 == 0) thread.signal = WSTOPSIG(status);
    if (hide_interruption(registers, now_ns())) {
      sys(SYS_ptrace, PTRACE_SETREGS, thread.tid, 0, &registers);
    }
    thread.stack_pointer = registers.rsp;
    thread.thread_pointer = registers.fs_base;
    return true;
  }
};

size_t ThreadFreezer::count_program_threads() {
  return count_threads(AT_FDCWD, "/proc/self/task") - 1;
}

bool ThreadFreezer::needs_tracer(pid_t spared) {
  const size_t others = count_program_threads();
  const bool spares = spared != sys(SYS_gettid) && exists(sys(SYS_getpid), spared);
  return others != (spares ? 1 : 0);
}

ThreadFreezer::ThreadFreezer(pid_t spared, os::Duration patience) {
  try {
    frozen_ = !needs_tracer(spared) || run_tracer(spared, patience);
  } catch (const Error&) {
    // No memory for a tracer is one more way not to have one.
  }
}

bool ThreadFreezer::run_tracer(pid_t spared, os::Duration patience) {
  const os::Fd task_folder(os::open_raw("/proc/self/task", O_RDONLY | O_DIRECTORY));
  if (!task_folder) return false;
  memory_ = os::Mapping::zeros(sizeof(Job));
  Job& job = *memory_.as<Job>();
  job.spared = spared;
  job.deadline = now_ns() + patience.count();
  job.task_folder = task_folder.get();
  return tracer_.start(job.link, Job::run, &job);
}

std::span<const FrozenThread> ThreadFreezer::threads() const {
  const Job* job = memory_.as<Job>();
  if (job == nullptr) return {};
  return {job->threads.data(), job->count};
}

}  // namespace verbatim::memory
