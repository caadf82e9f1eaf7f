// One thread polls a Read's completion and wakes another, which uses the result. Nothing but the
// wake-up orders the two, and in the wrong forms it comes before the poll.

#include <emmintrin.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <thread>

#include "support/program.h"

namespace corpus {

static void read_and_wake(Side& side, const std::function<void()>& wake,
                          const std::function<void()>& sleep) {
  long from = 5, to = 0;
  Region source(side, from), target(side, to);
  Qp qp = side.loop().first;
  qp.read(target, source.remote());
  const std::jthread poller([&] {
    if (wrong) wake();
    qp.await_sends();
    if (!wrong) wake();
  });
  sleep();
  expect(to == 5);
}

struct Pipe {
  Pipe() { require(pipe(ends) == 0); }
  void fill() const { require(write(ends[1], "!", 1) == 1); }

  int ends[2];
};

PROGRAM(eventfd_in_epoll_and_never_read, kAlone) {
  const int wakeup = eventfd(0, 0);
  const int set = epoll_set_with(wakeup);
  const auto wake = [&] { eventfd_write(wakeup, 1); };
  read_and_wake(side, wake, [&] { await_epoll(set); });  // error: buffer-in-flight
}

PROGRAM(poll_of_nested_epoll_sets, kAlone) {
  const Pipe pipe;
  const int set = epoll_set_with(epoll_set_with(pipe.ends[0]));
  const auto wake = [&] { pipe.fill(); };
  read_and_wake(side, wake, [&] { await_readable(set); });  // error: buffer-in-flight
}

PROGRAM(select_of_a_pipe, kAlone) {
  const Pipe pipe;
  const auto sleep = [&] {
    fd_set readable{};
    FD_SET(pipe.ends[0], &readable);
    select(pipe.ends[0] + 1, &readable, nullptr, nullptr, nullptr);
  };
  const auto wake = [&] { pipe.fill(); };
  read_and_wake(side, wake, sleep);  // error: buffer-in-flight
}

/// The thread's end would look like a hang-up too, so it waits.
static auto closing(int fd) {
  return [=] { close(fd), usleep(wrong ? 300'000 : 0); };
}

PROGRAM(hang_up_seen_by_poll, kAlone) {
  const Pipe pipe;
  const auto sleep = [&] { await_readable(pipe.ends[0]); };
  read_and_wake(side, closing(pipe.ends[1]), sleep);  // error: buffer-in-flight
}

PROGRAM(connection_reset_under_a_read, kAlone) {
  int ends[2];
  char byte = 0;
  require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && write(ends[0], &byte, 1) == 1);
  const auto sleep = [&] { require(read(ends[0], &byte, 1) < 0); };
  read_and_wake(side, closing(ends[1]), sleep);  // error: buffer-in-flight
}

PROGRAM(file_lock_released_by_closing, kAlone) {
  const int held = creat("lock", 0600), wanted = creat("lock", 0600);
  require(flock(held, LOCK_EX) == 0);
  const auto sleep = [&] { require(flock(wanted, LOCK_EX) == 0); };
  read_and_wake(side, closing(held), sleep);  // error: buffer-in-flight
}

PROGRAM(file_removed, kAlone) {
  require(creat("busy", 0600) >= 0);
  const auto sleep = [] {
    while (access("busy", F_OK) == 0) sched_yield();
  };
  const auto wake = [] { unlink("busy"); };
  read_and_wake(side, wake, sleep);  // error: buffer-in-flight
}

static sigset_t block(int signal) {
  sigset_t signals{};
  sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

PROGRAM(exit_of_a_child_seen_as_a_signal, kAlone) {
  const sigset_t signals = block(SIGCHLD);
  const auto wake = [] {
    if (syscall(SYS_fork) == 0) _exit(0);
  };
  read_and_wake(side, wake, [&] { sigwaitinfo(&signals, nullptr); });  // error: buffer-in-flight
}

PROGRAM(signal_read_from_a_descriptor, kAlone) {
  const sigset_t signals = block(SIGUSR1);
  const int fd = signalfd(-1, &signals, 0);
  signalfd_siginfo info;
  const auto wake = [] { kill(getpid(), SIGUSR1); };
  const auto sleep = [&] { require(read(fd, &info, sizeof info) == sizeof info); };
  read_and_wake(side, wake, sleep);  // error: buffer-in-flight
}

PROGRAM(flag_in_a_double, kAlone) {
  volatile double progress = 0;
  const auto sleep = [&] {
    while (progress < 1) sched_yield();
  };
  const auto wake = [&] { progress = 1; };
  read_and_wake(side, wake, sleep);  // error: buffer-in-flight
}

PROGRAM(flag_in_half_a_vector, kAlone) {
  alignas(16) volatile uint64_t slot[2] = {};
  const auto wake = [&] { *reinterpret_cast<volatile __m128i*>(slot) = _mm_set1_epi8(1); };
  const auto sleep = [&] {
    while (slot[1] == 0) sched_yield();
  };
  read_and_wake(side, wake, sleep);  // error: buffer-in-flight
}

PROGRAM(flag_at_the_end_of_an_unaligned_copy, kAlone) {
  char* message = allocate(64);
  char* mailbox = allocate(68) + 4;
  volatile size_t size = 64;
  message[63] = 1;
  const auto wake = [&] { memcpy(mailbox, message, size); };
  const auto sleep = [&] {
    while (__atomic_load_n(mailbox + 63, __ATOMIC_ACQUIRE) == 0) sched_yield();
  };
  read_and_wake(side, wake, sleep);  // error: buffer-in-flight
}

PROGRAM(flag_in_a_shared_mapping_that_has_grown, kProcesses) {
  const int file = open("flags", O_RDWR | O_CREAT, 0600);
  require(file >= 0 && ftruncate(file, 8192) == 0);
  void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  volatile char& flag = static_cast<char*>(mremap(page, 4096, 8192, MREMAP_MAYMOVE))[4096];
  long word = 5;
  Region region(side, word);
  Qp qp = side.connect();
  if (side.is_client) {
    const Remote target = side.take_offer();
    while (flag == 0) sched_yield();
    qp.write(region, target);
    qp.await_sends();
  } else {
    side.offer(region);
    if (wrong) flag = 1;
    word = 6;  // note: unpublished-write
    if (!wrong) flag = 1;
  }
}

/// An io_uring for one transfer of eight bytes. Where the kernel allows none, it makes the call.
class OneTransfer {
 public:
  void run(uint8_t opcode, int fd) {
    if (ring_ < 0) {
      require(syscall(opcode == IORING_OP_READ ? SYS_read : SYS_write, fd, &word_, 8) == 8);
      return;
    }
    *map<io_uring_sqe>(IORING_OFF_SQES) = {
        .opcode = opcode, .fd = fd, .addr = reinterpret_cast<uint64_t>(&word_), .len = 8};
    map<uint32_t>(IORING_OFF_SQ_RING)[layout_.sq_off.tail / 4] = 1;
    require(syscall(SYS_io_uring_enter, ring_, 1, 1, IORING_ENTER_GETEVENTS, nullptr, 0) == 1);
  }

 private:
  template <class Entry>
  Entry* map(off_t part) const {
    return static_cast<Entry*>(
        mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring_, part));
  }

  io_uring_params layout_{};
  int ring_ = static_cast<int>(syscall(SYS_io_uring_setup, 1, &layout_));
  uint64_t word_ = 1;
};

PROGRAM(pipe_written_by_io_uring, kAlone) {
  const Pipe pipe;
  OneTransfer transfer;
  const auto wake = [&] { transfer.run(IORING_OP_WRITE, pipe.ends[1]); };
  read_and_wake(side, wake, [&] { await_readable(pipe.ends[0]); });  // error: buffer-in-flight
}

PROGRAM(pipe_read_by_io_uring, kAlone) {
  const Pipe pipe;
  OneTransfer transfer;
  const auto wake = [&] {
    require(write(pipe.ends[1], "12345678", 8) == 8), usleep(wrong ? 300'000 : 0);
  };
  const auto sleep = [&] { transfer.run(IORING_OP_READ, pipe.ends[0]); };
  read_and_wake(side, wake, sleep);  // error: buffer-in-flight
}

}  // namespace corpus
