#include "memory/interrupted_call.h"

#include <fcntl.h>
#include <linux/major.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>

#include "os/syscall.h"

// Where a thread resumes a call whose arguments we changed: it makes the call, adds the bytes
// that had been moved before, and goes back with its own registers. The offsets are Frame's.
asm(R"(
  .text
  .globl verbatim_after_resumed_call
  .hidden verbatim_after_resumed_call
verbatim_resumed_call:
  .cfi_startproc
  .cfi_escape 0x0f, 3, 0x77, 0, 0x06  # The caller's stack pointer is at 0(%rsp),
  .cfi_escape 0x10, 16, 2, 0x77, 8    # and its instruction pointer at 8(%rsp).
  syscall
verbatim_after_resumed_call:
  mov 16(%rsp), %r11
  test %r11, %r11
  jz 2f
  test %rax, %rax
  jns 1f
  xor %eax, %eax
1:
  add %r11, %rax
2:
  mov 24(%rsp), %rdi
  mov 32(%rsp), %rsi
  mov 40(%rsp), %rdx
  mov 48(%rsp), %r10
  mov 56(%rsp), %r8
  mov 8(%rsp), %rcx
  mov (%rsp), %rsp
  jmp *%rcx
  .cfi_endproc
)");
extern "C" const char verbatim_after_resumed_call[];

namespace verbatim::memory {
namespace {

using Registers = user_regs_struct;
using Register = unsigned long long;

/// The kernel's own result for "restart, unless a signal handler runs first".
constexpr Register kRestart = -514;
constexpr Register kRedZoneBytes = 128;
constexpr int64_t kMillisecond = 1'000'000;
constexpr int64_t kSecond = 1000 * kMillisecond;

/// Goes on the thread's stack. For a vectored call, the unfinished iovecs follow it.
struct Frame {
  Register rsp, rip, done, rdi, rsi, rdx, r10, r8;
  int64_t deadline;
  timespec timeout;
  msghdr message;
};

bool is_resumed(const Registers& registers) {
  return registers.rip == reinterpret_cast<Register>(verbatim_after_resumed_call);
}

Frame& enter_frame(Registers& registers, size_t vectors = 0) {
  if (!is_resumed(registers)) {
    const Register place =
        (registers.rsp - kRedZoneBytes - sizeof(Frame) - vectors * sizeof(iovec)) & ~15ULL;
    Frame& frame = *reinterpret_cast<Frame*>(place);
    frame.rsp = registers.rsp;
    frame.rip = registers.rip;
    frame.done = frame.deadline = 0;
    frame.rdi = registers.rdi;
    frame.rsi = registers.rsi;
    frame.rdx = registers.rdx;
    frame.r10 = registers.r10;
    frame.r8 = registers.r8;
    registers.rsp = place;
    registers.rip = reinterpret_cast<Register>(verbatim_after_resumed_call);
  }
  return *reinterpret_cast<Frame*>(registers.rsp);
}

/// How long the wait has already lasted is unknown, so its time starts again, but only once.
int64_t time_left(Frame& frame, int64_t timeout, int64_t now) {
  if (frame.deadline == 0) frame.deadline = now + timeout;
  return std::max<int64_t>(frame.deadline - now, 0);
}

void keep_deadline_ms(Registers& registers, Register& argument, int64_t now) {
  const auto timeout = static_cast<int>(argument);
  if (timeout <= 0) return;
  const int64_t left = time_left(enter_frame(registers), timeout * kMillisecond, now);
  argument = (left + kMillisecond - 1) / kMillisecond;
}

void keep_deadline(Registers& registers, Register& argument, int64_t now) {
  const auto* timeout = reinterpret_cast<const timespec*>(argument);
  if (timeout == nullptr || timeout->tv_sec > INT32_MAX) return;
  Frame& frame = enter_frame(registers);
  const int64_t left = time_left(frame, timeout->tv_sec * kSecond + timeout->tv_nsec, now);
  frame.timeout = {left / kSecond, left % kSecond};
  argument = reinterpret_cast<Register>(&frame.timeout);
}

bool prepare_to_wait_again(Registers& registers, int64_t now) {
  switch (registers.orig_rax) {
    case SYS_epoll_wait:
    case SYS_epoll_pwait: keep_deadline_ms(registers, registers.r10, now); return true;
    case SYS_epoll_pwait2:
    case SYS_semtimedop: keep_deadline(registers, registers.r10, now); return true;
    case SYS_rt_sigtimedwait: keep_deadline(registers, registers.rdx, now); return true;
    case SYS_io_getevents: keep_deadline(registers, registers.r8, now); return true;
    case SYS_semop:
    case SYS_io_uring_enter:
    // The socket calls fail like this only under SO_RCVTIMEO or SO_SNDTIMEO.
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg:
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_accept:
    case SYS_accept4:
    case SYS_connect: return true;
    default: return false;
  }
}

bool blocks(const Registers& registers, Register flags = 0) {
  return (flags & MSG_DONTWAIT) == 0 &&
         (os::sys(SYS_fcntl, registers.rdi, F_GETFL) & O_NONBLOCK) == 0;
}

bool waits_for_all(const Registers& registers, Register flags) {
  int type = 0;
  socklen_t size = sizeof type;
  os::sys(SYS_getsockopt, registers.rdi, SOL_SOCKET, SO_TYPE, &type, &size);
  return (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL && type == SOCK_STREAM &&
         blocks(registers, flags);
}

/// Other files, such as an eventfd, take part of a write for reasons of their own.
bool is_stream(const Registers& registers) {
  struct stat status;
  return os::sys(SYS_fstat, registers.rdi, &status) == 0 &&
         (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || S_ISCHR(status.st_mode));
}

/// /dev/zero and /dev/urandom, whose reads are otherwise never short.
bool reads_memory_device(const Registers& registers) {
  struct stat status;
  return os::sys(SYS_fstat, registers.rdi, &status) == 0 && S_ISCHR(status.st_mode) &&
         status.st_rdev >> 8 == MEM_MAJOR && (status.st_rdev & 0xff) <= 9;
}

bool skip_bytes(Registers& registers, Register& buffer, Register& length) {
  const Register done = registers.rax;
  if (done >= length) return false;
  enter_frame(registers).done += done;
  buffer += done;
  length -= done;
  return true;
}

/// Copies the unfinished vectors into the frame and points `list` and `count` at them.
template <class Count>
bool skip_vectors(Registers& registers, iovec*& list, Count& count) {
  Register done = registers.rax;
  for (; count > 0 && done >= list->iov_len; --count) done -= list++->iov_len;
  if (count == 0) return false;
  Frame& frame = enter_frame(registers, count);
  frame.done += registers.rax;
  auto* rest = reinterpret_cast<iovec*>(&frame + 1);
  for (Count i = 0; i < count; ++i) rest[i] = list[i];
  rest->iov_base = static_cast<char*>(rest->iov_base) + done;
  rest->iov_len -= done;
  list = rest;
  return true;
}

bool skip_in_vectors(Registers& registers) {
  auto* list = reinterpret_cast<iovec*>(registers.rsi);
  Register count = registers.rdx;
  if (!skip_vectors(registers, list, count)) return false;
  registers.rsi = reinterpret_cast<Register>(list);
  registers.rdx = count;
  return true;
}

bool skip_in_message(Registers& registers) {
  msghdr message = *reinterpret_cast<const msghdr*>(registers.rsi);
  if (!skip_vectors(registers, message.msg_iov, message.msg_iovlen)) return false;
  // Control data went with the first byte.
  message.msg_control = nullptr;
  message.msg_controllen = 0;
  Frame& frame = enter_frame(registers);
  frame.message = message;
  registers.rsi = reinterpret_cast<Register>(&frame.message);
  return true;
}

bool prepare_to_move_the_rest(Registers& registers) {
  const auto plain = [&] { return skip_bytes(registers, registers.rsi, registers.rdx); };
  switch (registers.orig_rax) {
    case SYS_write: return is_stream(registers) && blocks(registers) && plain();
    case SYS_read: return reads_memory_device(registers) && plain();
    case SYS_sendto: return blocks(registers, registers.r10) && plain();
    case SYS_recvfrom: return waits_for_all(registers, registers.r10) && plain();
    case SYS_writev: return is_stream(registers) && blocks(registers) && skip_in_vectors(registers);
    case SYS_sendmsg: return blocks(registers, registers.rdx) && skip_in_message(registers);
    case SYS_recvmsg: return waits_for_all(registers, registers.rdx) && skip_in_message(registers);
    case SYS_getrandom: return skip_bytes(registers, registers.rdi, registers.rsi);
    default: return false;
  }
}

/// A thread that has not run since its last stop may be set to repeat its call already. The call's
/// number then stands where a result would. Under FRED, rcx would not tell.
bool is_about_to_repeat(const Registers& registers) {
  const auto* next = reinterpret_cast<const uint8_t*>(registers.rip);
  return registers.rax == registers.orig_rax && next[0] == 0x0f && next[1] == 0x05;
}

}  // namespace

bool hide_interruption(user_regs_struct& registers, int64_t now_ns) {
  const auto result = static_cast<long>(registers.rax);
  const bool again = result == -EINTR ? prepare_to_wait_again(registers, now_ns)
                                      : result > 0 && !is_about_to_repeat(registers) &&
                                            prepare_to_move_the_rest(registers);
  if (again) registers.rax = kRestart;
  return again;
}

}  // namespace verbatim::memory
