// SPDX-License-Identifier: GPL-2.0-or-later
#include "channels.h"

#include "threads.h"

namespace verbatim::observer {
namespace {

using trace::mix;
using trace::SyncKey;

/// How an IPv4 address and an IPv6 one both begin.
struct SocketName {
  uint16_t family;
  uint16_t port;
};

SocketName name_of(long call, uint64_t fd) {
  SocketName name{};
  uint32_t size = sizeof name;
  call_kernel(call, fd, &name, &size);
  return name;
}

bool is_stream(uint64_t fd) {
  int type = 0;
  uint32_t size = sizeof type;
  call_kernel(SYS_getsockopt, fd, VKI_SOL_SOCKET, VKI_SO_TYPE, &type, &size);
  return type == VKI_SOCK_STREAM;
}

SyncKey key_of_socket(uint64_t fd) {
  const SocketName own = name_of(SYS_getsockname, fd);
  if (own.family != VKI_AF_INET && own.family != VKI_AF_INET6) return SyncKey{mix(own.family + 1)};
  if (!is_stream(fd)) return SyncKey{mix(VKI_AF_INET + 1)};
  // A connection that has been reset has no peer, but may still have data.
  const uint64_t peer = name_of(SYS_getpeername, fd).port;
  if (peer == 0) return kHangUpKey;
  return SyncKey{
      mix(std::max<uint64_t>(own.port, peer) << 32 | std::min<uint64_t>(own.port, peer))};
}

}  // namespace

uint64_t place_of_file(uint64_t device, uint64_t inode) {
  return mix(mix(device) ^ inode) & ~uint64_t{VKI_PAGE_SIZE - 1};
}

std::optional<SyncKey> key_of_descriptor(uint64_t fd) {
  vg_stat status{};
  if (VG_(fstat)(static_cast<Int>(fd), &status) != 0 || VKI_S_ISCHR(status.mode))
    return std::nullopt;
  return VKI_S_ISSOCK(status.mode) ? key_of_socket(fd)
                                   : SyncKey{place_of_file(status.dev, status.ino)};
}

uint64_t unread_in_stream(uint64_t fd) {
  int bytes = 0;
  if (is_stream(fd)) call_kernel(SYS_ioctl, fd, VKI_FIONREAD, &bytes);
  return bytes;
}

/// By its last part alone, since the folder has many spellings.
std::optional<SyncKey> key_of_path(uint64_t path) {
  constexpr uint64_t kEmpty = 0x70617468;
  uint64_t hash = kEmpty;
  for (uint64_t next = path;; ++next) {
    const bool new_page = next == path || next % VKI_PAGE_SIZE == 0;
    if (new_page && !VG_(am_is_valid_for_client)(next, 1, VKI_PROT_READ)) return std::nullopt;
    const uint8_t letter = *reinterpret_cast<const uint8_t*>(next);
    if (letter == 0) return SyncKey{hash};
    hash = letter == '/' ? kEmpty : mix(hash ^ letter);
  }
}

}  // namespace verbatim::observer
