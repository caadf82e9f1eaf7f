// Pages that something other than the page tables depends on.

#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "memory/sharing.h"

namespace verbatim::test {
namespace {

/// An io_uring whose one fixed buffer pins some pages.
class FixedBuffer {
 public:
  static bool is_available() {
    return holds_in_child([] {
      io_uring_params parameters{};
      return syscall(SYS_io_uring_setup, 1, &parameters) >= 0;
    });
  }

  explicit FixedBuffer(const Pages& pages)
      : buffer_{pages.data(), pages.size()},
        ring_(static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters_))) {
    must(static_cast<int>(
        syscall(SYS_io_uring_register, ring_, IORING_REGISTER_BUFFERS, &buffer_, 1)));
  }
  FixedBuffer(const FixedBuffer&) = delete;
  ~FixedBuffer() {
    syscall(SYS_io_uring_register, ring_, IORING_UNREGISTER_BUFFERS, nullptr, 0);
    close(ring_);
  }

  /// Whether what the kernel reads into the pinned pages shows in the program's. Works once.
  bool is_attached() const {
    std::array<int, 2> ends{};
    must(pipe(ends.data()));
    must(write(ends[1], "k", 1) == 1 ? 0 : -1);
    const auto map = [&](off_t part) {
      return mmap(nullptr, kPage, kReadWrite, MAP_SHARED, ring_, part);
    };
    auto* request = static_cast<io_uring_sqe*>(map(IORING_OFF_SQES));
    auto* queue = static_cast<uint32_t*>(map(IORING_OFF_SQ_RING));
    request->opcode = IORING_OP_READ_FIXED;
    request->fd = ends[0];
    request->addr = reinterpret_cast<uint64_t>(buffer_.iov_base);
    request->len = 1;
    queue[parameters_.sq_off.tail / sizeof *queue] = 1;
    syscall(SYS_io_uring_enter, ring_, 1, 1, IORING_ENTER_GETEVENTS, nullptr, 0);
    munmap(request, kPage);
    munmap(queue, kPage);
    for (const int end : ends) close(end);
    return *static_cast<char*>(buffer_.iov_base) == 'k';
  }

 private:
  io_uring_params parameters_{};
  iovec buffer_;
  int ring_;
};

class PinnedPages : public testing::Test {
  void SetUp() override {
    if (!FixedBuffer::is_available()) GTEST_SKIP() << "io_uring is not allowed here";
  }
};

TEST_F(PinnedPages, DoNotMove) {
  expect_only_naive_harms(Moves::kNever, [](const Share& share) {
    const Pages pages(kPage);
    const FixedBuffer pinned(pages);
    const auto shared = share(pages.data(), kPage);
    return pinned.is_attached();
  });
}

TEST_F(PinnedPages, DoNotMoveBackUntilReleased) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages(kPage);
    const Pages other(kPage);
    auto shared = share(pages.data(), kPage);
    {
      const FixedBuffer pinned(pages);
      shared.reset();
      if (!pinned.is_attached()) return false;
    }
    return eventually([&] {
      share(other.data(), kPage);
      return !is_moved(pages.data());
    });
  });
}

TEST_F(PinnedPages, StayWithTheParentOfAFork) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(2 * kPage);
    const auto shared = share(pages.data(), pages.size());
    const FixedBuffer pinned(pages);
    return holds_in_child([&] { return is_intact(pages) && ++pages.word() != 0; }) &&
           is_intact(pages) && pinned.is_attached();
  });
}

TEST_F(PinnedPages, StayAttachedUnderAdviceThatLosesNoData) {
  using Advise = int (*)(void*, size_t, int);
  const Advise bind = [](void* pages, size_t bytes, int /*advice*/) {
    // A kernel without NUMA refuses.
    syscall(SYS_mbind, pages, bytes, 0, nullptr, 0, 0);
    return 0;
  };
  for (const auto& way :
       std::initializer_list<std::pair<Advise, int>>{{madvise, MADV_DONTFORK},
                                                     {madvise, MADV_DONTDUMP},
                                                     {madvise, MADV_SEQUENTIAL},
                                                     {posix_madvise, POSIX_MADV_DONTNEED},
                                                     {bind, 0}}) {
    expect_harmless(Moves::kYes, [&](const Share& share) {
      const Pages pages = filled_pages(2 * kPage);
      const Pages unregistered = filled_pages(2 * kPage);
      auto shared = share(pages.data(), pages.size());
      {
        const FixedBuffer pinned(pages);
        for (const Pages* both : {&pages, &unregistered}) {
          must(way.first(both->data(), both->size(), way.second));
        }
        EXPECT_TRUE(pinned.is_attached()) << way.second;
      }
      shared.reset();
      return eventually([&] {
               share(Pages(kPage).data(), kPage);
               return !is_moved(pages.data());
             }) &&
             flags_at(pages.data()) == flags_at(unregistered.data());
    });
  }
}

TEST_F(PinnedPages, ReachAChildOnlyAsTheProgramAdvises) {
  expect_harmless(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(2 * kPage);
    const auto shared = share(pages.data(), pages.size());
    const FixedBuffer pinned(pages);
    must(madvise(pages.data(), pages.size(), MADV_DONTFORK));
    EXPECT_TRUE(holds_in_child([&] { return msync(pages.data(), kPage, MS_ASYNC) != 0; }));
    must(madvise(pages.data(), pages.size(), MADV_DOFORK));
    EXPECT_NE(flags_at(pages.data()).find(" dc"), std::string::npos);
    return holds_in_child([&] { return is_intact(pages); }) && pinned.is_attached();
  });
}

TEST_F(PinnedPages, OutlastTheDevice) {
  Peer::fork([](const Channel& /*test*/) {
    const Pages pages = filled_pages(2 * kPage);
    const auto use_device = [&](const std::function<void(const Pair&, const ibv_mr*)>& use) {
      const Device device;
      const Pair pair(device);
      use(pair, own(ibv_reg_mr(device.pd, pages.data(), pages.size(), kFullAccess)));
    };
    const auto do_nothing = [](const Pair&, const ibv_mr*) {};
    use_device(do_nothing);
    const size_t descriptors = count_descriptors();
    std::optional<FixedBuffer> pinned;
    use_device([&](const Pair&, const ibv_mr*) { pinned.emplace(pages); });
    EXPECT_TRUE(holds_in_child([&] { return is_intact(pages) && ++pages.word() != 0; }));
    use_device([](const Pair& pair, const ibv_mr* mr) { EXPECT_TRUE(is_reachable(pair, mr)); });
    EXPECT_TRUE(is_intact(pages));
    EXPECT_TRUE(pinned->is_attached());

    pinned.reset();
    const Bytes last = pages.read(0, pages.size());
    EXPECT_TRUE(eventually([&] { return use_device(do_nothing), !is_moved(pages.data()); }));
    EXPECT_EQ(pages.read(0, pages.size()), last);
    EXPECT_EQ(count_descriptors(), descriptors);
  });
}

/// Its direct reads pin pages while they last, and only a mapping shows that it is in use.
TEST(LinuxAio, KeepsPagesFromMoving) {
  const auto start = [] {
    uint64_t context = 0;
    return syscall(SYS_io_setup, 1, &context) == 0;
  };
  if (!holds_in_child(start)) GTEST_SKIP() << "Linux AIO is not allowed here";
  expect_harmless(Moves::kNever, [&](const Share& share) {
    const Pages pages(kPage);
    return start() && share(pages.data(), kPage) != nullptr;
  });
}

TEST(LockedPages, StayLocked) {
  expect_only_naive_harms(Moves::kNever, [](const Share& share) {
    const Pages pages(kPage);
    must(mlock(pages.data(), kPage));
    const auto shared = share(pages.data(), kPage);
    return status_kib("VmLck") == 4;
  });
}

TEST(LockedPages, StayLockedIfLockedWhileRegistered) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages(kPage);
    auto shared = share(pages.data(), kPage);
    must(mlock(pages.data(), kPage));
    shared.reset();
    return status_kib("VmLck") == 4;
  });
}

/// Has a thread read each change to some pages' mapping, as libfabric's cache monitor does.
/// Whoever makes such a change waits for that thread.
class MappingMonitor {
 public:
  static int open() {
    return static_cast<int>(syscall(SYS_userfaultfd, O_NONBLOCK | UFFD_USER_MODE_ONLY));
  }

  explicit MappingMonitor(const Pages& pages) {
    uffdio_api api{UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP};
    uffdio_register range{{pages.address(), pages.size()}, UFFDIO_REGISTER_MODE_MISSING};
    must(ioctl(fd_, UFFDIO_API, &api));
    must(ioctl(fd_, UFFDIO_REGISTER, &range));
  }
  MappingMonitor(const MappingMonitor&) = delete;
  ~MappingMonitor() {
    reader_.stop();
    close(fd_);
  }

  bool saw_a_change() const {
    reader_.await_step();
    return saw_a_change_;
  }

 private:
  int fd_ = open();
  std::atomic<bool> saw_a_change_ = false;
  Repeater reader_{[this] {
    uffd_msg message{};
    if (is_readable(fd_, std::chrono::milliseconds(1)) && read(fd_, &message, sizeof message) > 0) {
      saw_a_change_ = true;
    }
  }};
};

class MonitoredPages : public testing::Test {
  void SetUp() override {
    if (close(MappingMonitor::open()) != 0) GTEST_SKIP() << "userfaultfd is not allowed here";
  }
};

TEST_F(MonitoredPages, DoNotMove) {
  expect_only_naive_harms(Moves::kNever, [](const Share& share) {
    const Pages pages = filled_pages(kPage);
    const MappingMonitor monitor(pages);
    share(pages.data(), kPage);
    return !monitor.saw_a_change();
  });
}

TEST_F(MonitoredPages, DoNotMoveBackUnlessTheProgramNeedsIt) {
  expect_only_naive_harms(Moves::kYes, [](const Share& share) {
    const Pages pages = filled_pages(kPage);
    auto shared = share(pages.data(), kPage);
    const MappingMonitor monitor(pages);
    shared.reset();
    return !monitor.saw_a_change() && madvise(pages.data(), kPage, MADV_DONTNEED) == 0 &&
           pages.word() == 0;
  });
}

}  // namespace
}  // namespace verbatim::test
