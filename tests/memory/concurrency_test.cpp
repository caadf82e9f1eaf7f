// What other threads and processes do to pages while they move.

#include <fcntl.h>
#include <malloc.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <csignal>

#include "memory/sharing.h"

namespace verbatim::test {
namespace {

constexpr int kMoves = 30;

void share_repeatedly(const Share& share, const Pages& pages, const Repeater& other) {
  for (int round = 0; round < kMoves; ++round) {
    other.await_step();
    const auto shared = share(pages.data(), pages.size());
    other.await_step();
  }
}

TEST(WhilePagesMove, AnotherThreadLosesNoStore) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(64 * kPage);
    pages.word() = 0;
    Repeater adder([&] { ++std::atomic_ref(pages.word()); });
    share_repeatedly(share, pages, adder);
    const uint64_t added = adder.stop();
    return pages.word() == added;
  });
}

TEST(WhilePagesMove, ThreadsThatComeAndGoLoseNoStore) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages(4 * kPage);
    Repeater starter([&] { std::thread([&] { ++std::atomic_ref(pages.word()); }).join(); });
    share_repeatedly(share, pages, starter);
    const uint64_t added = starter.stop();
    return pages.word() == added && mapping_at(pages.data()).find("memfd") == std::string::npos;
  });
}

TEST(WhilePagesMove, AnotherThreadsReadIntoThemSucceeds) {
  const Share write_protect_and_remap = [](void* memory, size_t bytes) {
    mprotect(memory, bytes, PROT_READ);
    return copy_and_remap(memory, bytes);
  };
  const Scenario scenario = [](const Share& share) {
    const Pages pages(64 * kPage);
    const int file = memfd_create("source", 0);
    uint64_t count = 0;
    bool all_arrived = true;
    Repeater reader([&] {
      ++count;
      all_arrived &= pwrite(file, &count, 8, 0) == 8 && pread(file, pages.data(), 8, 0) == 8 &&
                     pages.word() == count;
    });
    share_repeatedly(share, pages, reader);
    reader.stop();
    return all_arrived;
  };
  expect_only_naive_harms(Moves::kYes, scenario, write_protect_and_remap);
}

TEST(WhilePagesMove, AnotherThreadsMadviseStillZeroesThem) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages(2 * kPage);
    bool always_zero = true;
    Repeater adviser([&] {
      pages.word(kPage) = 1;
      always_zero &=
          madvise(pages.data() + kPage, kPage, MADV_DONTNEED) == 0 && pages.word(kPage) == 0;
      usleep(10);
    });
    share_repeatedly(share, pages, adviser);
    adviser.stop();
    return always_zero;
  });
}

/// Adds to the first word of its parent's pages as MPI's single-copy transports would reach it.
void add_from_outside(const Channel& parent, const Pages& pages) {
  uint64_t added = 0;
  bool all_worked = true;
  Repeater adder([&] {
    uint64_t word = 0;
    const iovec ours{&word, sizeof word};
    const iovec theirs{pages.data(), sizeof word};
    all_worked &= process_vm_readv(getppid(), &ours, 1, &theirs, 1, 0) == 8 && word++ == added++ &&
                  process_vm_writev(getppid(), &ours, 1, &theirs, 1, 0) == 8;
  });
  adder.await_step();
  parent.meet();
  parent.meet();
  adder.stop();
  parent.send(all_worked);
}

TEST(WhilePagesMove, AnotherProcessLosesNoCrossMemoryWrite) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(256 * kPage);
    pages.word() = 0;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    const Peer peer = Peer::fork([&](const Channel& parent) { add_from_outside(parent, pages); });
    peer.meet();
    for (int round = 0; round < kMoves; ++round) {
      const auto shared = share(pages.data(), pages.size());
      usleep(200);
    }
    peer.meet();
    return peer.receive<bool>();
  });
}

TEST(CrossMemoryCopy, ThatLastsPutsOffAMove) {
  expect_harmless(Moves::kNever, [](const Share& share) {
    const Pages pages(kPage);
    // What a process that was stopped inside process_vm_writev() holds.
    const int lock = open("/proc/self/maps", O_RDONLY);
    must(flock(lock, LOCK_SH));
    const auto shared = share(pages.data(), kPage);
    return close(lock) == 0;
  });
}

void read_own_memory() {
  uint64_t word = 0;
  const iovec place{&word, sizeof word};
  if (process_vm_readv(getpid(), &place, 1, &place, 1, 0) < 0) abort();
}

/// Repeats `step` until `handler` has interrupted it many times.
void interrupt_often(void (*handler)(), const std::function<void()>& step) {
  static std::atomic<int> handled;
  static void (*work)();
  work = handler;
  signal(SIGALRM, [](int /*number*/) { work(), ++handled; });
  for (int round = 0; round < 100; ++round) {
    ualarm(20 + round, 0);
    while (handled == round) step();
  }
}

TEST(CrossMemoryCopy, MayInterruptAMove) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(64 * kPage);
    interrupt_often(read_own_memory, [&] { share(pages.data(), pages.size()); });
    return is_intact(pages);
  });
}

TEST(CrossMemoryCopy, MayBeInterruptedByAMove) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    static const Pages pages(100 * kPage);
    static size_t next = 0;
    const auto shared = share(pages.data(), pages.size());
    interrupt_often([] { madvise(pages.data() + next++ * kPage, kPage, MADV_DONTNEED); },
                    read_own_memory);
    return !is_moved(pages.data());
  });
}

TEST(WhilePagesMove, NoSignalIsLostAndNoChildIsSeen) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    static std::atomic<uint64_t> taken;
    signal(SIGRTMIN, [](int) { ++taken; });
    signal(SIGCHLD, [](int) { abort(); });
    const Pages pages(kPage);
    Repeater raiser([] { raise(SIGRTMIN); });
    share_repeatedly(share, pages, raiser);
    const uint64_t raised = raiser.stop();
    return taken == raised && waitpid(-1, nullptr, WNOHANG | __WALL) == -1;
  });
}

/// This takes in the library's own objects, too.
void share_the_heap(const Share& share) {
  const std::string heap = mapping_at(static_cast<char*>(sbrk(0)) - 1);
  auto* begin = reinterpret_cast<char*>(std::stoull(heap, nullptr, 16));
  share(begin, static_cast<char*>(sbrk(0)) - begin);
}

/// Moves do not stop it, and leave the pages unmapped for a moment.
TEST(WhilePagesMove, TheLibrarysThreadKeepsOutOfTheHeap) {
  const Peer waker = Peer::fork([](const Channel& owner) {
    const Device device;
    const Endpoint endpoint(device);
    owner.connect(endpoint);
    const auto word = owner.receive<Remote>();
    Repeater adder([&] {
      must(endpoint.run(Work::fetch_add(endpoint.memory.sge(0, 8), word, 1)));
      usleep(300);
    });
    owner.meet();
    adder.stop();
    owner.meet();
  });
  Peer::fork([&](const Channel& /*test*/) {
    mallopt(M_TRIM_THRESHOLD, INT32_MAX);
    const Device device;
    const Endpoint endpoint(device);
    waker.connect(endpoint);
    // A stack never moves, so each atomic on it wakes that thread.
    uint64_t word = 0;
    const Owned<ibv_mr> region = own(ibv_reg_mr(device.pd, &word, sizeof word, kFullAccess));
    waker.send(remote_in(region));
    for (int round = 0; round < 500; ++round) {
      share_the_heap([&](void* heap, size_t bytes) {
        own(ibv_reg_mr(device.pd, heap, bytes, kFullAccess));
        return nullptr;
      });
    }
    waker.meet();
    waker.meet();
  });
}

TEST(WhilePagesMove, TheHeapStaysInUse) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, INT32_MAX);
    Repeater allocator([] { must(pattern(1000) == pattern(1000) ? 0 : EIO); });
    for (int round = 0; round < kMoves; ++round) {
      share_the_heap(share);
    }
    return true;
  });
}

TEST(WhilePagesMove, TheFirstThreadMayHaveExited) {
  Peer::fork([](const Channel& /*test*/) {
    std::thread([device = new Device] {
      const auto is_zombie = [] {
        return lines_of("/proc/self/stat")[0].find(") Z") != std::string::npos;
      };
      EXPECT_TRUE(eventually(is_zombie));
      Region region(device->pd);
      EXPECT_TRUE(is_moved(region.data()));
      region.mr.reset();
      EXPECT_EQ(mapping_at(region.data()).find("memfd"), std::string::npos);
      std::fflush(nullptr);
      _exit(testing::Test::HasFailure() ? 1 : 0);
    }).detach();
    syscall(SYS_exit, 0);
  });
}

}  // namespace
}  // namespace verbatim::test
