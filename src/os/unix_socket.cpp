#include "os/unix_socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>

#include "os/valgrind.h"

namespace verbatim::os {
namespace {

sockaddr_un address_of(const std::string& path) {
  sockaddr_un address{AF_UNIX, {}};
  if (path.size() >= sizeof address.sun_path) fail_to(ENAMETOOLONG, "use the socket " + path);
  path.copy(address.sun_path, path.size());
  return address;
}

Fd new_socket(int flags) {
  return Fd(checked(sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0),
                    "create a socket"));
}

/// One message with room for one descriptor.
struct Envelope {
  Envelope(const std::byte* data, size_t size) : part{const_cast<std::byte*>(data), size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = rights;
    header.msg_controllen = sizeof rights;
  }

  iovec part;
  msghdr header{};
  alignas(cmsghdr) char rights[CMSG_LEN(sizeof(int))] = {};
};

}  // namespace

Fd listen_at(const std::string& path) {
  const sockaddr_un address = address_of(path);
  Fd socket = new_socket(SOCK_NONBLOCK);
  checked(sys(SYS_bind, socket.get(), &address, sizeof address), "bind a socket");
  checked(sys(SYS_listen, socket.get(), SOMAXCONN), "listen on a socket");
  return socket;
}

Fd connect_to(const std::string& path) {
  const sockaddr_un address = address_of(path);
  Fd socket = new_socket(0);
  const long result = sys_retry(SYS_connect, socket.get(), &address, sizeof address);
  if (result == -ENOENT || result == -ECONNREFUSED) return {};
  checked(result, "connect to the fabric");
  return socket;
}

ucred peer_of(const Fd& socket) {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  sys(SYS_getsockopt, socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool peer_is_this_user(const Fd& socket) { return peer_of(socket).uid == geteuid(); }

bool send_message(const Fd& socket, std::span<const std::byte> message, int passed) {
  mark_defined_for_valgrind(message);
  Envelope envelope(message.data(), message.size());
  if (passed >= 0) {
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_len = sizeof envelope.rights;
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &passed, sizeof passed);
  } else {
    envelope.header.msg_controllen = 0;
  }
  return sys_retry(SYS_sendmsg, socket.get(), &envelope.header, MSG_NOSIGNAL) > 0;
}

long receive_message(const Fd& socket, std::span<std::byte> message, Fd& passed) {
  Envelope envelope(message.data(), message.size());
  const long size = sys_retry(SYS_recvmsg, socket.get(), &envelope.header, MSG_CMSG_CLOEXEC);
  const cmsghdr* rights = size >= 0 ? CMSG_FIRSTHDR(&envelope.header) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    passed = Fd(fd);
  }
  return size;
}

}  // namespace verbatim::os
