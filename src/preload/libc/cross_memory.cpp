// MPI libraries copy straight into one another's buffers, which may be registered and moving.

#include "memory/cross_memory.h"

#include <sys/uio.h>

#include "preload/libc/wrapper.h"

namespace verbatim::preload {

using CrossMemoryCopy = ssize_t(pid_t, const iovec*, size_t, const iovec*, size_t, unsigned long);

VERBATIM_WRAPPER(ssize_t, process_vm_readv,
                 (pid_t target, const iovec* local, size_t local_count, const iovec* remote,
                  size_t remote_count, unsigned long flags)) {
  const auto no_pages_move = memory::CrossMemoryLock::for_access(target);
  return Next<"process_vm_readv", CrossMemoryCopy>::function()(target, local, local_count, remote,
                                                               remote_count, flags);
}

VERBATIM_WRAPPER(ssize_t, process_vm_writev,
                 (pid_t target, const iovec* local, size_t local_count, const iovec* remote,
                  size_t remote_count, unsigned long flags)) {
  const auto no_pages_move = memory::CrossMemoryLock::for_access(target);
  return Next<"process_vm_writev", CrossMemoryCopy>::function()(target, local, local_count, remote,
                                                                remote_count, flags);
}

}  // namespace verbatim::preload
