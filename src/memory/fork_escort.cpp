#include "memory/fork_escort.h"

#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

// Calls %r11 and goes on at %rcx, the two registers that a system call may spoil, keeping the rest.
asm(R"(
  .text
  .globl verbatim_detour
  .hidden verbatim_detour
verbatim_detour:
  lea -128(%rsp), %rsp  # The red zone.
  .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, rbp
  push %\register
  .endr
  mov %rsp, %rbp
  sub $512, %rsp
  and $-16, %rsp
  fxsave (%rsp)
  call *%r11
  fxrstor (%rsp)
  mov %rbp, %rsp
  .irp register, rbp, r10, r9, r8, rdi, rsi, rdx, rcx, rax
  pop %\register
  .endr
  lea 128(%rsp), %rsp
  jmp *%rcx
)");
extern "C" const char verbatim_detour[];

namespace verbatim::memory {
namespace {

using os::sys;

/// How PTRACE_O_TRACESYSGOOD marks a stop at a system call.
constexpr int kCallStop = SIGTRAP | 0x80;

bool await_stop_of(pid_t thread, int& status) {
  return sys(SYS_wait4, thread, &status, __WALL, nullptr) == thread && WIFSTOPPED(status);
}

bool is_about_to_fork(pid_t thread) {
  user_regs_struct registers;
  return sys(SYS_ptrace, PTRACE_GETREGS, thread, 0, &registers) == 0 &&
         (registers.orig_rax == SYS_clone || registers.orig_rax == SYS_fork) &&
         static_cast<long>(registers.rax) == -ENOSYS;
}

void divert_child_of(pid_t parent, void (*function)()) {
  unsigned long child = 0;
  int status = 0;
  user_regs_struct registers;
  if (sys(SYS_ptrace, PTRACE_GETEVENTMSG, parent, 0, &child) < 0 ||
      !await_stop_of(static_cast<pid_t>(child), status) ||
      sys(SYS_ptrace, PTRACE_GETREGS, child, 0, &registers) < 0) {
    return;
  }
  registers.r11 = reinterpret_cast<uint64_t>(function);
  registers.rcx = std::exchange(registers.rip, reinterpret_cast<uint64_t>(verbatim_detour));
  sys(SYS_ptrace, PTRACE_SETREGS, child, 0, &registers);
  sys(SYS_ptrace, PTRACE_DETACH, child, 0, 0);
}

void follow_to_fork(Tracer::Link& link, void* data) {
  const auto& steps = *static_cast<const ForkEscort::Steps*>(data);
  const pid_t thread = link.starter();
  const auto seize = [&] {
    return sys(SYS_ptrace, PTRACE_SEIZE, thread, 0, PTRACE_O_TRACEFORK | PTRACE_O_TRACESYSGOOD) ==
           0;
  };
  if (!seize() && !(link.ask_leave() && seize())) return link.report(false);
  sys(SYS_ptrace, PTRACE_INTERRUPT, thread, 0, 0);
  bool reported = false;
  // If the fork fails, the call that dismisses us is one more stop.
  for (int status = 0; await_stop_of(thread, status);) {
    if (!std::exchange(reported, true)) link.report(true);
    const int event = status >> 16;
    const int cause = WSTOPSIG(status);
    const int signal = event == 0 && cause != kCallStop ? cause : 0;
    if (event == PTRACE_EVENT_FORK) divert_child_of(thread, steps.first_in_child);
    if (event == PTRACE_EVENT_FORK || link.is_dismissed()) {
      sys(SYS_ptrace, PTRACE_DETACH, thread, 0, signal);
      return;
    }
    if (cause == kCallStop && is_about_to_fork(thread)) steps.last_in_parent();
    const bool job_is_stopped = event == PTRACE_EVENT_STOP && cause != SIGTRAP;
    sys(SYS_ptrace, job_is_stopped ? PTRACE_LISTEN : PTRACE_SYSCALL, thread, 0, signal);
  }
}

}  // namespace

ForkEscort::ForkEscort(Steps steps) : steps_(steps) {
  try {
    link_ = os::Mapping::zeros(sizeof(Tracer::Link));
    following_ = tracer_.start(*link_.as<Tracer::Link>(), follow_to_fork, &steps_);
  } catch (const Error&) {
    // The fork then goes unescorted.
  }
}

}  // namespace verbatim::memory
