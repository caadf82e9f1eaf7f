// A thread that is stopped for a move must not notice, whatever call it was blocked in.

#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <csignal>

#include "memory/interrupted_call.h"
#include "memory/sharing.h"

namespace verbatim::test {
namespace {

using Action = std::function<void()>;
constexpr ssize_t kStreamBytes = 1 << 20;

/// Stops the other threads as a garbage collector would, with a signal.
std::shared_ptr<void> stop_by_signal(void* /*memory*/, size_t /*bytes*/) {
  signal(SIGUSR1, [](int) {});
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    tgkill(getpid(), std::stoi(thread.path().filename()), SIGUSR1);
  }
  return nullptr;
}

/// Moves pages while a thread is blocked in `call`, with `feed` between moves, then lets it finish.
bool ends_well(
    const Share& share, const std::function<bool()>& call, const Action& finish,
    const Action& feed = [] {}) {
  std::atomic<pid_t> tid = 0;
  std::atomic<bool> ended = false;
  bool good = false;
  std::thread caller([&] {
    tid = gettid();
    good = call();
    ended = true;
  });
  const auto is_blocked = [&] {
    const auto stat = lines_of("/proc/self/task/" + std::to_string(tid) + "/stat");
    return ended || (!stat.empty() && stat[0].find(") S") != std::string::npos);
  };
  const Pages pages(kPage);
  for (int round = 0; round < 3 && eventually(is_blocked) && !ended; ++round) {
    share(pages.data(), kPage);
    usleep(1000);
    if (eventually(is_blocked) && !ended) feed();
  }
  if (!ended) finish();
  caller.join();
  return good;
}

void expect_only_signals_disturb(const Scenario& scenario) {
  expect_only_naive_harms(Moves::kYes, scenario, stop_by_signal);
}

struct Sockets {
  Sockets() { must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data())); }
  std::array<int, 2> ends{};
};

TEST(BlockedCall, EpollWaitGoesOnWaiting) {
  for (const int timeout : {-1, 1'000'000}) {
    expect_only_signals_disturb([&](const Share& share) {
      const int epoll = epoll_create1(0);
      const int bell = eventfd(0, 0);
      epoll_event event{.events = EPOLLIN};
      must(epoll_ctl(epoll, EPOLL_CTL_ADD, bell, &event));
      return ends_well(
          share, [&] { return epoll_wait(epoll, &event, 1, timeout) == 1; },
          [&] { eventfd_write(bell, 1); });
    });
  }
}

TEST(BlockedCall, ATimeoutStillExpiresUnderConstantMoves) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    const Pages pages(kPage);
    Repeater mover([&] { share(pages.data(), kPage); });
    mover.await_step();
    epoll_event event{};
    sigset_t none;
    sigemptyset(&none);
    const timespec timeout{0, 30'000'000};
    return epoll_wait(epoll_create1(0), &event, 1, 30) == 0 &&
           sigtimedwait(&none, nullptr, &timeout) == -1 && errno == EAGAIN;
  });
}

TEST(BlockedCall, ASignalStillInterruptsIt) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    epoll_event event{};
    return ends_well(
        share,
        [&] { return epoll_wait(epoll_create1(0), &event, 1, 1'000'000) == -1 && errno == EINTR; },
        [] { stop_by_signal(nullptr, 0); });
  });
}

TEST(BlockedCall, ItCanStillBeCancelled) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    std::atomic<bool> unwound = false;
    std::thread waiter([&] {
      const std::shared_ptr<void> guard(nullptr, [&](void*) { unwound = true; });
      epoll_event event{};
      epoll_wait(epoll_create1(0), &event, 1, 1'000'000);
    });
    const Pages pages(kPage);
    for (int round = 0; round < 10; ++round, usleep(500)) share(pages.data(), kPage);
    pthread_cancel(waiter.native_handle());
    waiter.join();
    return unwound.load();
  });
}

TEST(BlockedCall, AReceiveWithATimeoutGoesOnWaiting) {
  expect_only_signals_disturb([](const Share& share) {
    const Sockets sockets;
    const timeval timeout{1000, 0};
    must(setsockopt(sockets.ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout));
    char byte = 0;
    return ends_well(
        share, [&] { return recv(sockets.ends[0], &byte, 1, 0) == 1; },
        [&] { send(sockets.ends[1], "x", 1, 0); });
  });
}

TEST(BlockedCall, AWaitOnASemaphoreInTheMovingPagesIsWoken) {
  // The kernel knows a shared futex by its page, so a waiter could stay asleep on the old one.
  expect_harmless(Moves::kYes, [](const Share& share) {
    const Pages pages(kPage);
    auto* semaphore = reinterpret_cast<sem_t*>(pages.data());
    must(sem_init(semaphore, 1, 0));
    std::shared_ptr<void> shared;
    return ends_well(
        share, [&] { return sem_wait(semaphore) == 0; },
        [&] {
          shared = share(pages.data(), kPage);
          sem_post(semaphore);
        });
  });
}

/// Moves all of some bytes through a socket in one call.
using Transfer = ssize_t (*)(int socket, Bytes& bytes);

ssize_t with_vectors(Bytes& bytes, const std::function<ssize_t(msghdr&)>& call) {
  std::array<iovec, 3> parts{{{bytes.data(), 100},
                              {&bytes[100], bytes.size() / 2 - 100},
                              {&bytes[bytes.size() / 2], bytes.size() / 2}}};
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  return call(message);
}

TEST(BlockedCall, ALongWriteIsNotCutShort) {
  for (const Transfer transfer : std::initializer_list<Transfer>{
           [](int fd, Bytes&bytes) { return write(fd, bytes.data(), bytes.size()); },
           [](int fd, Bytes&bytes) { return send(fd, bytes.data(), bytes.size(), 0); },
           [](int fd, Bytes&bytes) {
             return with_vectors(bytes, [&](msghdr& all) { return writev(fd, all.msg_iov, 3); });
           },
           [](int fd, Bytes&bytes) {
             return with_vectors(bytes, [&](msghdr& all) { return sendmsg(fd, &all, 0); });
           }}) {
    expect_only_signals_disturb([&](const Share& share) {
      const Sockets sockets;
      Bytes sent = pattern(kStreamBytes);
      Bytes received(kStreamBytes);
      ssize_t done = 0;
      const auto take = [&](ssize_t bytes) {
        done += recv(sockets.ends[1], &received[done], bytes, MSG_WAITALL);
      };
      return ends_well(
                 share, [&] { return transfer(sockets.ends[0], sent) == kStreamBytes; },
                 [&] { take(kStreamBytes - done); }, [&] { take(200'000); }) &&
             received == sent;
    });
  }
}

/// The kernel has wound the thread back to its call, and it is stopped again before it gets there.
TEST(BlockedCall, ACallsNumberIsNotTakenForItsResult) {
  const Sockets sockets;
  const std::array<uint8_t, 4> code{0x0f, 0x05, 0x90, 0x90};  // syscall; nop; nop
  const Pages stack(kPage);
  for (const size_t next_instruction : {0, 2}) {
    user_regs_struct registers{};
    registers.rax = registers.orig_rax = SYS_sendto;
    registers.rdi = sockets.ends[0];
    registers.rdx = 100;
    registers.rip = reinterpret_cast<uint64_t>(&code[next_instruction]);
    registers.rsp = stack.address(kPage - 8);
    memory::hide_interruption(registers, 0);
    EXPECT_EQ(registers.rdx, next_instruction == 0 ? 100 : 100 - SYS_sendto);
  }
}

TEST(BlockedCall, AReceiveThatWaitsForAllGetsAll) {
  for (const Transfer transfer : std::initializer_list<Transfer>{
           [](int fd, Bytes&bytes) { return recv(fd, bytes.data(), bytes.size(), MSG_WAITALL); },
           [](int fd, Bytes&bytes) {
             return with_vectors(bytes,
                                 [&](msghdr& all) { return recvmsg(fd, &all, MSG_WAITALL); });
           }}) {
    expect_only_signals_disturb([&](const Share& share) {
      const Sockets sockets;
      const Bytes sent = pattern(1000);
      Bytes received(sent.size());
      ssize_t done = 0;
      const auto give = [&](ssize_t bytes) {
        done += send(sockets.ends[1], &sent[done], bytes, 0);
      };
      return ends_well(
                 share, [&] { return transfer(sockets.ends[0], received) == 1000; },
                 [&] { give(1000 - done); }, [&] { give(70); }) &&
             received == sent;
    });
  }
}

}  // namespace
}  // namespace verbatim::test
