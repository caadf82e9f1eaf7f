// Runs a command as a strict container would: with no capabilities, 64 KiB of locked memory, 1,024
// descriptors, and no way to trace another process or reach into it.
// Usage: confine CMD [ARG...]

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <vector>

int main(int /*argc*/, char** argv) {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned call : {SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev,
                              SYS_pidfd_getfd, SYS_kcmp, SYS_userfaultfd, SYS_io_uring_setup,
                              SYS_perf_event_open, SYS_unshare, SYS_mbind, SYS_move_pages}) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  const rlimit locked{64 << 10, 64 << 10};
  const rlimit descriptors{1024, 1024};
  if (setrlimit(RLIMIT_MEMLOCK, &locked) == 0 && setrlimit(RLIMIT_NOFILE, &descriptors) == 0 &&
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0) {
    execvp(argv[1], argv + 1);
  }
  std::perror("confine");
  return 1;
}
