#include <linux/netlink.h>
#include <sys/socket.h>

#include "preload/libc/host_paths.h"
#include "preload/libc/wrapper.h"

namespace verbatim::preload {

/// The kernel would list its own adapters. Refused, librdmacm and UCX read sysfs instead.
VERBATIM_WRAPPER(int, socket, (int domain, int type, int protocol)) {
  if (domain == AF_NETLINK && protocol == NETLINK_RDMA && host_root() != nullptr) {
    errno = EPROTONOSUPPORT;
    return -1;
  }
  return Next<"socket", int(int, int, int)>::function()(domain, type, protocol);
}

}  // namespace verbatim::preload
