// Where ptrace is forbidden, other threads cannot be stopped.

#include <sys/resource.h>

#include <cstring>

#include "memory/sharing.h"

namespace verbatim::test {
namespace {

TEST(WithoutPtrace, ASingleThreadStillMovesPages) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    forbid_ptrace(SECCOMP_RET_KILL_PROCESS);
    const Pages pages = filled_pages(kPage);
    share(pages.data(), kPage);
    return is_intact(pages) && mapping_at(pages.data()).find("memfd") == std::string::npos;
  });
}

TEST(WithoutPtrace, SeveralThreadsUseTheKernelRoute) {
  for (const uint32_t action : {SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_KILL_PROCESS}) {
    Peer::fork([&](const Channel& /*test*/) {
      forbid_ptrace(action);
      const Repeater other([] { usleep(1000); });
      const Device device;
      const Pair pair(device);
      EXPECT_FALSE(is_moved(pair.b.memory.data()));
      EXPECT_TRUE(is_reachable(pair, pair.b.memory.mr));
    });
  }
}

TEST(WithoutPtrace, PagesComeBackWithNoStoreLost) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    forbid_ptrace();
    // Each piece takes a while to copy, and its first word is copied first.
    constexpr size_t kPiece = 8 << 20;
    const Pages pages(4 * kPiece);
    std::memset(pages.data(), 0, pages.size());
    const auto for_each_piece = [&](const auto& visit) {
      for (size_t offset = 0; offset < pages.size(); offset += kPiece) visit(offset);
    };
    std::vector<std::shared_ptr<void>> shared;
    for_each_piece([&](size_t at) { shared.push_back(share(pages.data() + at, kPiece)); });
    Repeater adder([&] {
      for_each_piece([&](size_t at) { ++std::atomic_ref(pages.word(at)); });
      // A thread that wakes gets a turn even on a busy machine.
      usleep(50);
    });
    for (; !shared.empty(); shared.pop_back()) adder.await_step();
    const uint64_t added = adder.stop();
    bool exact = true;
    for_each_piece(
        [&](size_t at) { exact &= pages.word(at) == added && !is_moved(pages.data() + at); });
    return exact && madvise(pages.data(), kPage, MADV_DONTNEED) == 0 && pages.word() == 0;
  });
}

TEST(WithoutPtrace, AForkedChildNeverSeesItsParentsLaterData) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    forbid_ptrace();
    const Pages pages(2 * kPage);
    auto shared = share(pages.data(), pages.size());
    Repeater other([] { usleep(1000); });
    const Peer child = Peer::fork([&](const Channel& parent) {
      parent.meet();
      EXPECT_EQ(pages.word(kPage), 0);
      parent.meet();
    });
    other.stop();
    shared.reset();
    // A new mapping at the same address would move to the same place in the file.
    replace(pages);
    usleep(1000);
    shared = share(pages.data(), pages.size());
    pages.word(kPage) = 1;
    child.meet();
    child.meet();
    return true;
  });
}

TEST(WithAFileSizeLimit, PagesDoNotMove) {
  expect_harmless(Moves::kNever, [](const Share& share) {
    const Pages pages = filled_pages(4 * kPage);
    const rlimit limit{kPage, kPage};
    must(setrlimit(RLIMIT_FSIZE, &limit));
    return share(pages.data(), pages.size()) != nullptr;
  });
}

}  // namespace
}  // namespace verbatim::test
