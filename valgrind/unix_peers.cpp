// SPDX-License-Identifier: GPL-2.0-or-later
#include "unix_peers.h"

#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>

#include <optional>

#include "core.h"

namespace verbatim::observer {
namespace {

struct UnixPair {
  uint32_t inode;
  uint32_t peer;
};
std::array<UnixPair, 4096> unix_pairs;

/// As `ss` does. None if the kernel does not know the socket.
std::optional<uint32_t> ask_for_peer(uint32_t inode) {
  constexpr uint32_t kNoCookie = UINT32_MAX;
  const struct {
    nlmsghdr header;
    unix_diag_req wanted;
  } question{{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
             {.sdiag_family = VKI_AF_UNIX,
              .udiag_ino = inode,
              .udiag_show = UDIAG_SHOW_PEER,
              .udiag_cookie = {kNoCookie, kNoCookie}}};
  struct {
    nlmsghdr header;
    unix_diag_msg socket;
    nlattr attribute;
    uint32_t peer;
  } answer{};

  constexpr int kNetlink = 16;
  constexpr int kDatagrams = 2;
  const long fd = call_kernel(SYS_socket, kNetlink, kDatagrams | VKI_O_NONBLOCK, NETLINK_SOCK_DIAG);
  if (fd < 0) return std::nullopt;
  call_kernel(SYS_write, fd, &question, sizeof question);
  call_kernel(SYS_read, fd, &answer, sizeof answer);
  call_kernel(SYS_close, fd);
  if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) return std::nullopt;
  return answer.attribute.nla_type == UNIX_DIAG_PEER ? answer.peer : 0;
}

}  // namespace

uint32_t unix_peer_of(uint32_t inode) {
  UnixPair& known = unix_pairs[inode % unix_pairs.size()];
  if (known.inode == inode) return known.peer;
  const std::optional<uint32_t> peer = ask_for_peer(inode);
  // A connection that has not been accepted may yet be.
  if (peer != 0) known = {inode, peer.value_or(0)};
  return peer.value_or(0);
}

}  // namespace verbatim::observer
