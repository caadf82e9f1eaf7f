#pragma once

#include <linux/membarrier.h>

#include "os/syscall.h"

namespace verbatim::os {

/// Lets global_barrier() reach this process. Cheap while the process has a single thread.
inline bool accept_global_barriers() {
  return sys(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0;
}

/// Makes every running thread of those processes execute a full fence.
inline void global_barrier() { sys(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0); }

}  // namespace verbatim::os
