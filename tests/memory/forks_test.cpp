// What runs around a fork: other code's handlers, and libc's own work in the child.

#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <latch>
#include <mutex>

#include "memory/sharing.h"

extern "C" void (*early_fork_hook)(bool before);
extern "C" void _IO_list_lock();    // NOLINT(*-reserved-identifier, *-identifier-naming)
extern "C" void _IO_list_unlock();  // NOLINT(*-reserved-identifier, *-identifier-naming)

namespace verbatim::test {
namespace {

bool forks() {
  return holds_in_child([] { return true; });
}

TEST(ForkHandler, MayWaitForAThreadThatCallsAVerb) {
  Peer::fork([](const Channel& /*test*/) {
    static std::mutex mutex;
    static std::atomic<bool> forking;
    early_fork_hook = [](bool before) {
      forking = true;
      before ? mutex.lock() : mutex.unlock();
    };
    const Device device;
    mutex.lock();
    std::thread forker([] { EXPECT_TRUE(forks()); });
    EXPECT_TRUE(eventually([] { return forking.load(); }));
    const Region region(device.pd);
    mutex.unlock();
    forker.join();
  });
}

TEST(ForkHandler, MayCallAVerb) {
  Peer::fork([](const Channel& /*test*/) {
    static std::array<Owned<ibv_mr>, 2> cached;
    pthread_atfork([] { cached[0] = {}; }, [] { cached[1] = {}; }, [] { cached[1] = {}; });
    const Device device;
    const Pages pages = filled_pages(kPage);
    for (auto& region : cached) region = own(ibv_reg_mr(device.pd, pages.data(), kPage, 0));
    EXPECT_TRUE(holds_in_child([&] { return cached[1].get() == nullptr && is_intact(pages); }));
  });
}

void fork_while_verbs_allocate(const Channel& /*test*/) {
  const Device device;
  const auto allocate = [&] { return own(ibv_alloc_pd(device.pd->context)).get() != nullptr; };
  const Repeater other(allocate);
  other.await_step();
  const auto can_attach = [] { return Device().pd.get() != nullptr; };
  for (int round = 0; round < 50; ++round) ASSERT_TRUE(holds_in_child(can_attach));
}

void preload_locking_allocator() {
  setenv("LD_PRELOAD", (LOCKING_ALLOCATOR ":" + std::string(getenv("LD_PRELOAD"))).c_str(), 1);
}

TEST(ForkHandler, OfAnAllocatorMayHoldUpAVerb) {
  Peer::fork([](const Channel& /*test*/) {
    preload_locking_allocator();
    Peer::spawn(fork_while_verbs_allocate);
  });
}

void fork_after_closing(const Channel& /*test*/) {
  std::ignore = Device();
  EXPECT_TRUE(forks());
}

TEST(ForkHandler, OfAnAllocatorMayComeAfterOurs) {
  Peer::fork([](const Channel& /*test*/) {
    preload_locking_allocator();
    setenv("REGISTER_LATE", "", 1);
    Peer::spawn(fork_after_closing);
  });
}

/// After the handlers, glibc takes the lock of its list of files, which holds the fork up.
void fork_during_the_first_open(const Channel& /*test*/) {
  using namespace std::chrono_literals;
  static std::latch forking(1);
  static std::latch locked(1);
  std::latch forked(1);
  early_fork_hook = [](bool before) {
    if (!before) return;
    forking.count_down();
    locked.wait();
  };
  const std::jthread holder([] {
    forking.wait();
    _IO_list_lock();
    locked.count_down();
    std::this_thread::sleep_for(100ms);
    _IO_list_unlock();
  });
  const std::jthread opener([&] {
    locked.wait();
    std::this_thread::sleep_for(10ms);
    const Device device;
    forked.wait();
  });
  EXPECT_TRUE(holds_in_child([] {
    const Device device;
    return Pair(device).a.qp.get() != nullptr;
  }));
  forked.count_down();
}

TEST(Fork, MayRaceTheFirstOpen) { Peer::spawn(fork_during_the_first_open); }

TEST(Fork, NeedsNoneOfOurDescriptors) {
  Peer::fork([](const Channel& /*test*/) {
    const Pages pages = filled_pages(2 * kPage);
    const Device& device = *new Device;  // NOLINT(*-NewDeleteLeaks): it is about to be unusable.
    ASSERT_NE(ibv_reg_mr(device.pd, pages.data(), pages.size(), kFullAccess), nullptr);
    ASSERT_TRUE(is_moved(pages.data()));
    closefrom(3);
    EXPECT_TRUE(holds_in_child([&] { return is_intact(pages) && ++pages.word() != 0; }));
    EXPECT_TRUE(is_intact(pages));
    EXPECT_FALSE(is_moved(pages.data()));
  });
}

/// Forks during which moved pages cannot come back.
class HeldFork : public testing::Test {
 protected:
  static bool hold_pages() {
    uint64_t context = 0;
    return syscall(SYS_io_setup, 1, &context) == 0;
  }

  void SetUp() override {
    if (!holds_in_child(hold_pages)) GTEST_SKIP() << "Linux AIO is not allowed here";
  }
};

TEST_F(HeldFork, NeedsNoFreeDescriptor) {
  for (const bool with_ptrace : {true, false}) {
    expect_harmless(Moves::kYes, [&](const Share& share) {
      const Pages pages = filled_pages(2 * kPage);
      const auto shared = share(pages.data(), pages.size());
      if (!with_ptrace) forbid_ptrace();
      const rlimit none{};
      return hold_pages() && setrlimit(RLIMIT_NOFILE, &none) == 0 &&
             holds_in_child([&] { return is_intact(pages) && ++pages.word() != 0; }) &&
             is_intact(pages);
    });
  }
}

TEST_F(HeldFork, NeedsNoneOfOurDescriptors) {
  Peer::fork([](const Channel& /*test*/) {
    const Pages pages = filled_pages(2 * kPage);
    {
      const Device device;
      const auto region = own(ibv_reg_mr(device.pd, pages.data(), pages.size(), kFullAccess));
      ASSERT_TRUE(hold_pages());
    }
    ASSERT_TRUE(is_moved(pages.data()));
    closefrom(3);
    EXPECT_TRUE(holds_in_child([&] { return is_intact(pages) && ++pages.word() != 0; }));
    EXPECT_TRUE(is_intact(pages));
    must(madvise(pages.data(), pages.size(), MADV_DONTNEED));
    EXPECT_EQ(pages.word(), 0);
  });
}

TEST_F(HeldFork, KeepsFromTheChildOnlyThePagesThatTheProgramNames) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(5 * kPage);
    const Bytes before = pages.read(0, pages.size());
    const auto shared = share(pages.data(), pages.size());
    const auto in_child = [&] {
      return msync(pages.data() + 2 * kPage, kPage, MS_ASYNC) != 0 &&
             std::memcmp(pages.data(), before.data(), 2 * kPage) == 0 &&
             std::memcmp(pages.data() + 3 * kPage, &before[3 * kPage], 2 * kPage) == 0;
    };
    return hold_pages() && madvise(pages.data() + 2 * kPage, kPage, MADV_DONTFORK) == 0 &&
           holds_in_child(in_child) && is_intact(pages);
  });
}

TEST_F(HeldFork, KeepsAnotherLibrarysHandlerOutOfTheParent) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    static const Pages pages(kPage);
    const auto shared = share(pages.data(), kPage);
    forbid_ptrace();
    early_fork_hook = [](bool before) { pages.word() += before ? 0 : 1; };
    return hold_pages() && holds_in_child([] { return pages.word() == 1; }) && pages.word() == 1;
  });
}

/// In the child, glibc resets the lock of each FILE before it calls any handler.
TEST_F(HeldFork, LeavesTheParentsFileLocked) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    FILE* file = fopen("/dev/null", "w");
    const auto shared = share(file, 2 * sizeof *file);
    const auto is_free = [&] { return ftrylockfile(file) == 0; };
    std::latch locked(1);
    std::latch forked(1);
    const std::jthread holder([&] {
      flockfile(file);
      locked.count_down();
      forked.wait();
      funlockfile(file);
    });
    locked.wait();
    must(hold_pages() ? 0 : -1);
    // holds_in_child() flushes every file, and would wait.
    const pid_t child = fork();
    if (child == 0) _exit(is_free() ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    const bool still_locked = !is_free();
    forked.count_down();
    return status == 0 && still_locked;
  });
}

/// A thread's first block shares a page with its arena's lock and lists.
TEST_F(HeldFork, GivesBothSidesASoundHeap) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    std::atomic<void*> first = nullptr;
    std::array<std::atomic<void*>, 8> blocks{};
    size_t step = 0;
    const Repeater allocator([&] {
      if (first == nullptr) first = malloc(8);
      ++step;
      free(blocks[step % blocks.size()].exchange(malloc(2000 + step % 13 * 1000)));
    });
    allocator.await_step();
    const auto shared = share(first, 8);
    bool sound = hold_pages();
    for (int round = 0; sound && round < 30; ++round) {
      // This walks every arena's lists.
      sound = holds_in_child([] { return malloc_trim(0) >= 0; });
    }
    return sound;
  });
}

TEST_F(HeldFork, LosesNoSignalAndShowsNoOtherChild) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    static std::atomic<uint64_t> taken;
    signal(SIGRTMIN, [](int) { ++taken; });
    const Pages pages(kPage);
    const auto shared = share(pages.data(), kPage);
    bool forked = hold_pages();
    Repeater raiser([forker = gettid()] {
      const uint64_t before = taken;
      tgkill(getpid(), forker, SIGRTMIN);
      must(eventually([&] { return taken > before; }) ? 0 : ETIMEDOUT);
    });
    for (int round = 0; round < 30; ++round) forked &= forks();
    const uint64_t raised = raiser.stop();
    return forked && taken == raised && waitpid(-1, nullptr, WNOHANG | __WALL) == -1;
  });
}

TEST_F(HeldFork, MayFail) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(kPage);
    const auto shared = share(pages.data(), kPage);
    // Sharing signal handlers needs shared memory.
    return hold_pages() && syscall(SYS_clone, CLONE_SIGHAND | SIGCHLD, 0, 0, 0, 0) == -1 &&
           errno == EINVAL && holds_in_child([&] { return is_intact(pages); });
  });
}

TEST_F(HeldFork, MayStartAPidNamespace) {
  if (!holds_in_child([] { return unshare(CLONE_NEWPID) == 0; })) GTEST_SKIP() << "not allowed";
  expect_harmless(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(kPage);
    const auto shared = share(pages.data(), kPage);
    return hold_pages() && unshare(CLONE_NEWPID) == 0 &&
           holds_in_child([&] { return getpid() == 1 && is_intact(pages); });
  });
}

}  // namespace
}  // namespace verbatim::test
