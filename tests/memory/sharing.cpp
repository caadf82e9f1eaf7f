#include "memory/sharing.h"

#include <linux/filter.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cstring>

namespace verbatim::test {
namespace {

/// As if the mover had been preempted. It makes the naive way's races certain.
void dawdle() { usleep(2000); }

}  // namespace

std::shared_ptr<void> copy_and_remap(void* memory, size_t bytes) {
  const size_t slack = reinterpret_cast<uintptr_t>(memory) % kPage;
  void* pages = static_cast<char*>(memory) - slack;
  const size_t size = (slack + bytes + kPage - 1) / kPage * kPage;
  const int file = memfd_create("naive", 0);
  must(write(file, pages, size) == static_cast<ssize_t>(size) ? 0 : -1);
  dawdle();
  must(mmap(pages, size, kReadWrite, MAP_SHARED | MAP_FIXED, file, 0) == pages ? 0 : -1);
  close(file);
  return {pages, [size](void* shared) {
            void* copy = mmap(nullptr, size, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            std::memcpy(copy, shared, size);
            dawdle();
            mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, shared);
          }};
}

void forbid_ptrace(uint32_t action) {
  std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, action),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  must(static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program)));
}

bool holds_in_child(const std::function<bool()>& check) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    alarm(kPatience / std::chrono::seconds(1));
    // An exception must not return to the parent's test.
    _exit([&]() noexcept { return check(); }() ? 0 : 1);
  }
  int status = -1;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return status == 0;
}

void expect_harmful(const Share& naive, const Scenario& scenario) {
  EXPECT_FALSE(holds_in_child([&] { return scenario(naive); })) << "the naive way did no harm";
}

void expect_harmless(Moves moves, const Scenario& scenario) {
  Peer::fork([&](const Channel& /*test*/) {
    const Device device;
    bool moved = false;
    const Share share = [&](void* memory, size_t bytes) -> std::shared_ptr<void> {
      Owned<ibv_mr> region = own(ibv_reg_mr(device.pd, memory, bytes, kFullAccess));
      moved = moved || is_moved(memory);
      return {region.release(), [](ibv_mr* mr) { Destroy()(mr); }};
    };
    EXPECT_TRUE(scenario(share));
    EXPECT_EQ(moved, moves == Moves::kYes);
  });
}

Pages filled_pages(size_t bytes) {
  Pages pages(bytes);
  pages.write(0, pattern(bytes));
  return pages;
}

std::string flags_at(const void* address) {
  const std::vector<std::string> lines = lines_of("/proc/self/smaps");
  return *std::find_if(std::find(lines.begin(), lines.end(), mapping_at(address)), lines.end(),
                       [](const std::string& line) { return line.starts_with("VmFlags:"); });
}

void replace(const Pages& pages) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  if (mmap(pages.data(), pages.size(), kReadWrite, kFlags, -1, 0) == MAP_FAILED) must(-1);
}

bool is_reachable(const Pair& pair, const ibv_mr* region, size_t offset) {
  const Region& local = pair.a.memory;
  auto& word = *reinterpret_cast<uint64_t*>(static_cast<char*>(region->addr) + offset);
  const Remote remote = remote_in(region, offset);
  const uint64_t before = word;
  local.word() = ~before;
  const bool written = pair.a.run(Work::write(local.sge(0, 8), remote)) == IBV_WC_SUCCESS;
  const bool arrived = std::exchange(word, before) == ~before;
  return written && arrived && pair.a.run(Work::read(local.sge(0, 8), remote)) == IBV_WC_SUCCESS &&
         local.word() == before;
}

}  // namespace verbatim::test
