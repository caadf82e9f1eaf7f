#include "cli/child/supervise.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "cli/command.h"
#include "os/fd.h"
#include "os/folder.h"

namespace verbatim::cli {
namespace {

/// Does to this process what the signal does by default.
void suffer(int number) {
  sigset_t only{};
  sigaddset(&only, number);
  signal(number, SIG_DFL);
  raise(number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
}

bool stops_job(int number) { return number == SIGTSTP || number == SIGTTIN || number == SIGTTOU; }

/// A terminal signals a whole process group, except that only a session's leader hears it hang up.
bool is_only_ours(const siginfo_t& signal, pid_t child) {
  const int number = signal.si_signo;
  if (signal.si_code <= SI_USER) return signal.si_pid != child && signal.si_pid != getpid();
  if (number == SIGHUP || number == SIGCONT) return getsid(0) == getpid();
  return number != SIGCHLD && number != SIGINT && number != SIGQUIT && number != SIGWINCH &&
         !stops_job(number);
}

void close_what_the_child_took() {
  const os::Fd folder = os::open_file("/proc/self/fd", O_RDONLY | O_DIRECTORY);
  os::for_each_numbered(folder.get(), [](const char* /*name*/, int fd) {
    if (fd != STDERR_FILENO && fcntl(fd, F_GETFD) == 0) close(fd);
    return true;
  });
}

pid_t start_child(char** command, const sigset_t& blocked) {
  sigset_t inherited{};
  sigprocmask(SIG_SETMASK, &blocked, &inherited);
  // Ignoring this signal would lose the child's status.
  const sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid();
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  const pid_t child = fork();
  if (child < 0) fail_to(errno, "start the command");
  if (child > 0) return child;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // In our place it would have adopted its orphans.
  if (is_subreaper != 0 || parent == 1) prctl(PR_SET_CHILD_SUBREAPER, 1);
  signal(SIGCHLD, on_child);
  sigprocmask(SIG_SETMASK, &inherited, nullptr);
  _exit(getppid() == parent ? become(command) : kOwnFailure);
}

/// What follows the command may take long, and can be interrupted. But a signal that was meant for
/// the command may still be on its way: timeout(1), for one, sends two.
void allow_interrupts_soon() {
  const auto take_them = [](void* /*unused*/) -> void* {
    constexpr timespec kGrace{0, 250'000'000};
    constexpr timespec kNoWait{};
    sigset_t interrupts{};
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP}) {
      sigaddset(&interrupts, number);
    }
    nanosleep(&kGrace, nullptr);
    while (sigtimedwait(&interrupts, nullptr, &kNoWait) > 0) continue;
    pthread_sigmask(SIG_UNBLOCK, &interrupts, nullptr);
    for (;;) pause();
  };
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, take_them, nullptr) == 0) pthread_detach(thread);
}

}  // namespace

int become(char** command) {
  execvp(command[0], command);
  const int error = errno;
  std::fprintf(stderr, "verbatim: cannot run %s: %s\n", command[0], std::strerror(error));
  return error == ENOENT ? kNotFound : kCannotExecute;
}

int Ending::pass_on() const {
  constexpr int kSignalledBase = 128;
  if (WIFEXITED(status_)) return WEXITSTATUS(status_);
  std::fflush(nullptr);
  // A core dump of ours would replace the command's.
  prctl(PR_SET_DUMPABLE, 0);
  suffer(WTERMSIG(status_));
  return kSignalledBase + WTERMSIG(status_);
}

Ending supervise(char** command, const std::function<void()>& meanwhile) {
  constexpr timespec kTick{0, 10'000'000};
  sigset_t all{};
  sigfillset(&all);
  const pid_t child = start_child(command, all);
  close_what_the_child_took();

  // We stop with the child only if the job was told to. Whoever stops the child alone, as a
  // debugger does, would never continue us.
  int stop_signal = 0;
  for (bool child_stopped = false;;) {
    siginfo_t signal{};
    const int number = sigtimedwait(&all, &signal, meanwhile ? &kTick : nullptr);
    if (number > 0 && is_only_ours(signal, child)) kill(child, number);
    if (stops_job(number) || number == SIGCONT) stop_signal = number == SIGCONT ? 0 : number;
    // The others are orphans that we have adopted.
    for (int status = 0, pid = 0;
         (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
      if (pid != child) continue;
      if (WIFEXITED(status) || WIFSIGNALED(status)) {
        allow_interrupts_soon();
        return Ending(status);
      }
      child_stopped = WIFSTOPPED(status);
    }
    if (meanwhile) meanwhile();
    if (child_stopped && stop_signal != 0) suffer(std::exchange(stop_signal, 0));
  }
}

}  // namespace verbatim::cli
