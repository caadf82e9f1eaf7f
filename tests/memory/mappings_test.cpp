// A program's mappings must behave as they did before it registered them, and after.

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <cstring>

#include "memory/sharing.h"
#include "os/syscall.h"

namespace {
std::atomic<void*> hooked_address;
std::atomic<int> hooked_calls;
}  // namespace

// A registration cache hooks these, and takes either for the end of a mapping.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] void* mmap(void* address, size_t bytes, int protection,
                                                     int flags, int fd, off_t offset) {
  if (address != nullptr && address == hooked_address) ++hooked_calls;
  return reinterpret_cast<void*>(syscall(SYS_mmap, address, bytes, protection, flags, fd, offset));
}
extern "C" [[gnu::visibility("default")]] int munmap(void* address, size_t bytes) {
  if (address == hooked_address) ++hooked_calls;
  return static_cast<int>(syscall(SYS_munmap, address, bytes));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace verbatim::test {
namespace {

TEST(Mapping, AForkedChildGetsItsOwnCopy) {
  using Child = int (*)(void*);
  using Start = long (*)(Child, void*);
  static const auto run = [](long pid, Child child, void* data) {
    if (pid == 0) _exit(child(data));
    return pid;
  };
  for (const Start start : std::initializer_list<Start>{
           [](Child child, void*data) { return run(fork(), child, data); },
           [](Child child, void*data) { return run(_Fork(), child, data); },
           [](Child child, void*data) { return run(syscall(SYS_fork), child, data); },
           [](Child child, void*data) {
             return run(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), child, data);
           },
           [](Child child, void*data) -> long {
             const Pages stack(64 * kPage);
             return clone(child, stack.data() + stack.size(), SIGCHLD, data);
           }}) {
    expect_only_naive_harms(Moves::kYes, [&](const Share& share) {
      const Pages pages(kPage);
      pages.word() = 1;
      const auto shared = share(pages.data(), kPage);
      const Child add = [](void* word) { return static_cast<int>(++*static_cast<uint8_t*>(word)); };
      int status = 0;
      waitpid(static_cast<pid_t>(start(add, pages.data())), &status, 0);
      return status == W_EXITCODE(2, 0) && pages.word() == 1;
    });
  }
}

TEST(Mapping, ASignalHandlerCanForkInTheMiddleOfAVerb) {
  constexpr int kForks = 50;
  static std::atomic<int> children;
  Peer::fork([](const Channel& test) {
    const Device device;
    const Pages pages(kPage);
    signal(SIGALRM, [](int /*number*/) {
      const pid_t child = _Fork();
      if (child == 0) _exit(0);
      int status = -1;
      waitpid(child, &status, 0);
      if (status == 0) ++children;
    });
    while (children < kForks) {
      const int before = children;
      ualarm(100 + 7 * before, 0);
      while (children == before) must(ibv_dereg_mr(ibv_reg_mr(device.pd, pages.data(), kPage, 0)));
    }
    test.meet();
  }).meet();
}

TEST(Mapping, AChildMadeWithoutLibcCannotWriteToItsParent) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(kPage);
    const auto shared = share(pages.data(), kPage);
    const auto child = static_cast<pid_t>(os::sys(SYS_fork));
    // A system call, since a store would crash where the page is missing.
    if (child == 0) os::sys(SYS_time, pages.data()), _exit(0);
    return waitpid(child, nullptr, 0) == child && is_intact(pages);
  });
}

TEST(Mapping, ReadsAsZeroAfterMadvDontneed) {
  for (const bool by_number : {false, true}) {
    expect_only_naive_harms(Moves::kYes, [&](const Share& share) {
      const Pages pages = filled_pages(3 * kPage);
      const auto shared = share(pages.data(), pages.size());
      uint8_t* page = pages.data() + kPage;
      must(by_number ? static_cast<int>(syscall(SYS_madvise, page, kPage, MADV_DONTNEED))
                     : madvise(page, kPage, MADV_DONTNEED));
      Bytes expected = pattern(pages.size());
      std::fill_n(&expected[kPage], kPage, 0);
      return pages.read(0, pages.size()) == expected;
    });
  }
}

TEST(Mapping, TakesAdviceThatOnlyPrivateMemoryTakes) {
  for (const int advice : {MADV_FREE, MADV_WIPEONFORK}) {
    expect_only_naive_harms(Moves::kYes, [&](const Share& share) {
      const Pages pages = filled_pages(kPage);
      const auto shared = share(pages.data(), kPage);
      return madvise(pages.data(), kPage, advice) == 0;
    });
  }
}

TEST(Mapping, KeepsItsEarlierAdvice) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(kPage);
    must(madvise(pages.data(), kPage, MADV_WIPEONFORK));
    const auto shared = share(pages.data(), kPage);
    return holds_in_child([&] { return pages.word() == 0; });
  });
}

TEST(Mapping, KeepsAdviceGivenWhileRegistered) {
  using Advise = int (*)(void*, size_t, int);
  for (const auto& way : std::initializer_list<std::pair<Advise, int>>{
           {madvise, MADV_DONTFORK}, {madvise, MADV_DONTDUMP}, {posix_madvise, MADV_SEQUENTIAL}}) {
    expect_only_naive_harms(Moves::kYes, [&](const Share& share) {
      const Pages pages = filled_pages(kPage);
      const Pages unregistered = filled_pages(kPage);
      auto shared = share(pages.data(), kPage);
      for (const Pages* both : {&pages, &unregistered})
        must(way.first(both->data(), kPage, way.second));
      shared.reset();
      return flags_at(pages.data()) == flags_at(unregistered.data());
    });
  }
}

TEST(Mapping, KeepsAProtectionSetWhileRegistered) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(2 * kPage);
    auto shared = share(pages.data(), pages.size());
    must(mprotect(pages.data() + kPage, kPage, PROT_READ));
    shared.reset();
    return is_intact(pages) && mapping_at(pages.data() + kPage).find(" r--p ") != std::string::npos;
  });
}

TEST(Mapping, StaysExecutable) {
  expect_only_naive_harms(Moves::kNever, [](const Share& share) {
    const Pages pages = filled_pages(kPage);
    must(mprotect(pages.data(), kPage, kReadWrite | PROT_EXEC));
    const auto shared = share(pages.data(), kPage);
    return mapping_at(pages.data()).find(" rwx") != std::string::npos;
  });
}

TEST(Mapping, HooksOnMmapAndMunmapSeeNothing) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(kPage);
    hooked_address = pages.data();
    share(pages.data(), kPage);
    return hooked_calls == 0;
  });
}

TEST(Mapping, GrowsByMremap) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    // Never unmapped, since anything may come to lie in the hole that mremap leaves.
    static const Pages pages = filled_pages(4 * kPage);
    const auto shared = share(pages.data(), pages.size());
    auto* grown = static_cast<uint8_t*>(mremap(pages.data(), 2 * kPage, 4 * kPage, MREMAP_MAYMOVE));
    Bytes expected = pattern(2 * kPage);
    expected.resize(4 * kPage);
    return grown != MAP_FAILED && Bytes(grown, grown + 4 * kPage) == expected;
  });
}

TEST(Mapping, GrowsByRealloc) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    // So large that malloc maps each by itself, and realloc calls mremap where we cannot see it.
    constexpr size_t kBytes = 33 << 20;
    auto* neighbour = static_cast<char*>(malloc(kBytes));
    auto* block = static_cast<char*>(malloc(kBytes));
    neighbour[0] = 'n';
    block[kBytes - 1] = 'b';
    const std::array shared{share(neighbour, kBytes), share(block, kBytes)};
    block = static_cast<char*>(realloc(block, 2 * kBytes));
    std::memset(block + kBytes, 'x', 4 * kPage);
    const bool intact = block[kBytes - 1] == 'b' && neighbour[0] == 'n';
    free(block);
    free(neighbour);
    return intact;
  });
}

TEST(Mapping, IsPrivateAgainWhereverAnUnseenMremapTookIt) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    static const Pages pages = filled_pages(kPage);
    const Pages target(kPage);
    auto shared = share(pages.data(), kPage);
    os::sys(SYS_mremap, pages.data(), kPage, kPage, MREMAP_MAYMOVE | MREMAP_FIXED, target.data());
    shared.reset();
    return is_intact(target) && mapping_at(target.data()).find(" rw-p ") != std::string::npos;
  });
}

TEST(Mapping, ASharedFileStaysAttached) {
  expect_only_naive_harms(Moves::kNever, [](const Share& share) {
    const int file = memfd_create("user", 0);
    must(ftruncate(file, kPage));
    auto* page = static_cast<char*>(mmap(nullptr, kPage, kReadWrite, MAP_SHARED, file, 0));
    const auto shared = share(page, kPage);
    *page = 'x';
    char stored = 0;
    return pread(file, &stored, 1, 0) == 1 && stored == 'x';
  });
}

TEST(Mapping, APrivateFileMappingKeepsItsFile) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const int file = memfd_create("user", 0);
    must(ftruncate(file, 2 * kPage));
    must(pwrite(file, "f", 1, kPage) == 1 ? 0 : -1);
    auto* pages = static_cast<char*>(mmap(nullptr, 2 * kPage, kReadWrite, MAP_PRIVATE, file, 0));
    auto shared = share(pages, 2 * kPage);
    const bool seen = std::exchange(pages[kPage], 'x') == 'f';
    shared.reset();
    const bool kept = pages[kPage] == 'x';
    must(madvise(pages, 2 * kPage, MADV_DONTNEED));
    return seen && kept && pages[kPage] == 'f';
  });
}

TEST(Mapping, OverlappingRegionsStaySharedUntilTheLastGoes) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(3 * kPage);
    const auto is_shared = [&](size_t page) {
      return mapping_at(pages.data() + page * kPage).find(" rw-s ") != std::string::npos;
    };
    auto first = share(pages.data(), kPage + 8);
    const auto second = share(pages.data() + kPage + 8, kPage);
    first.reset();
    return !is_shared(0) && is_shared(1) && is_shared(2) && is_intact(pages);
  });
}

/// Shares a buffer with the frames around it, as a registration cache that rounds out would.
bool survives_sharing_its_stack(const Share& share) {
  std::array<char, 64> buffer{'s'};
  [] { std::memset(alloca(8 * kPage), 0, 8 * kPage); }();
  return share(buffer.data() - 4 * kPage, 4 * kPage + buffer.size()) != nullptr && buffer[0] == 's';
}

TEST(Stack, TheMainOneNeverMoves) {
  expect_only_naive_harms(Moves::kNever, survives_sharing_its_stack);
}

void run_as_coroutine(const Pages& stack, const std::function<void()>& body) {
  static const std::function<void()>* running;
  running = &body;
  ucontext_t caller{};
  ucontext_t coroutine{};
  getcontext(&coroutine);
  coroutine.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
  coroutine.uc_link = &caller;
  makecontext(
      &coroutine, [] { (*running)(); }, 0);
  must(swapcontext(&caller, &coroutine));
}

TEST(Stack, TheMainOneStaysWhileACoroutineRuns) {
  expect_harmless(Moves::kNever, [](const Share& share) {
    uint64_t word = 1;
    run_as_coroutine(Pages(64 * kPage), [&] { share(&word, sizeof word); });
    return word == 1;
  });
}

TEST(Stack, AThreadsOwnNeverMoves) {
  expect_only_naive_harms(Moves::kNever, [](const Share& share) {
    bool survived = false;
    std::thread([&] { survived = survives_sharing_its_stack(share); }).join();
    return survived;
  });
}

TEST(Stack, AnotherThreadsNeverMoves) {
  expect_harmless(Moves::kNever, [](const Share& share) {
    std::atomic<void*> frame = nullptr;
    const Repeater other([&] { frame = __builtin_frame_address(0); });
    other.await_step();
    return share(frame, 8) != nullptr;
  });
}

TEST(Stack, TheMappingNextToOneMoves) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    constexpr size_t kStackBytes = 64 * kPage;
    const Pages pages(kStackBytes + kPage);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    must(pthread_attr_setstack(&attributes, pages.data(), kStackBytes));
    pthread_t thread{};
    const auto wait = [](void*) -> void* { return pause(), nullptr; };
    must(pthread_create(&thread, &attributes, wait, nullptr));
    share(pages.data() + kStackBytes, kPage);
    return pthread_cancel(thread) == 0 && pthread_join(thread, nullptr) == 0;
  });
}

TEST(Stack, ACoroutineMayDeregisterThePagesItRunsOn) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages stack(64 * kPage);
    auto shared = share(stack.data(), stack.size());
    run_as_coroutine(stack, [&] { shared.reset(); });
    return !is_moved(stack.data());
  });
}

TEST(Deregistration, LeavesOneMappingAsItWas) {
  for (const size_t touched : {size_t{0}, 16 * kPage}) {
    expect_only_naive_harms(Moves::kYes, [&](const Share& share) {
      // A guard page on each side keeps it apart from the mappings around it.
      const Pages room(18 * kPage);
      uint8_t* pages = room.data() + kPage;
      must(mprotect(room.data(), room.size(), PROT_NONE));
      must(mprotect(pages, 16 * kPage, kReadWrite));
      room.write(kPage, pattern(touched));
      const std::string before = mapping_at(pages);
      std::array shared{share(pages + kPage, 5 * kPage), share(pages + 3 * kPage, 9 * kPage),
                        share(pages + 4 * kPage + 1, 1)};
      for (auto& one : shared) one.reset();
      return mapping_at(pages) == before && room.read(kPage, touched) == pattern(touched);
    });
  }
}

TEST(Deregistration, LeavesNoMappingDescriptorOrMemoryBehind) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    const Repeater other([] { usleep(1000); });
    const Pages pages = filled_pages(256 * kPage);
    const auto footprint = [] {
      return std::tuple(count_mappings(), count_descriptors(), memory_file_kib());
    };
    other.await_step();
    share(pages.data(), pages.size());
    const auto before = footprint();
    for (size_t page = 0; page < 20; ++page) share(pages.data() + page * kPage, 200 * kPage);
    EXPECT_EQ(footprint(), before);
    EXPECT_LT(memory_file_kib(), pages.size() / 1024 / 2);
    return is_intact(pages);
  });
}

TEST(Deregistration, LeavesANewMappingInTheOldPlaceAlone) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(3 * kPage);
    auto shared = share(pages.data(), pages.size());
    auto* page = static_cast<char*>(mmap(pages.data() + kPage, kPage, kReadWrite,
                                         MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    *page = 'x';
    const std::string before = mapping_at(page);
    shared.reset();
    return *page == 'x' && mapping_at(page) == before && pages.read(0, kPage) == pattern(kPage);
  });
}

TEST(Registration, DoesNotFillUntouchedPages) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages(16 << 20);
    const auto shared = share(pages.data(), pages.size());
    std::vector<uint8_t> resident(pages.size() / kPage);
    must(mincore(pages.data(), pages.size(), resident.data()));
    return std::count(resident.begin(), resident.end(), 1) < 16;
  });
}

}  // namespace
}  // namespace verbatim::test
