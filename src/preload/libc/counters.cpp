#include "preload/libc/counters.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "fabric/counter_files.h"
#include "fabric/location.h"
#include "fabric/protocol.h"
#include "os/unix_socket.h"
#include "preload/libc/host_paths.h"

namespace verbatim::preload {
namespace {

/// This is fabric::Connection without the heap. If it fails, the files keep their last values.
[[gnu::noinline]] void ask_for_refresh(std::string_view root) {
  constexpr timeval kPatience{5, 0};
  const std::string_view folder = root.substr(0, root.rfind('/'));
  sockaddr_un address{AF_UNIX, {}};
  if (folder.size() + fabric::kSocketName.size() >= sizeof address.sun_path) return;
  std::ranges::copy(fabric::kSocketName, std::ranges::copy(folder, address.sun_path).out);

  const os::Fd socket(os::sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (os::sys_retry(SYS_connect, socket.get(), &address, sizeof address) < 0) return;
  os::sys(SYS_setsockopt, socket.get(), SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience);
  const fabric::RequestMessage message{
      .request = fabric::RefreshCounters{fabric::to_name(root.substr(root.rfind('/') + 1))},
      .wants_reply = true};
  os::Fd none;
  if (os::send_message(socket, std::as_bytes(std::span(&message, 1)))) {
    std::byte first{};
    os::receive_message(socket, {&first, 1}, none);
  }
}

}  // namespace

void refresh_if_counter(const char* path) {
  if (path == nullptr) return;
  const std::string_view whole = path;
  if (!fabric::is_counter_name(whole.substr(whole.rfind('/') + 1))) return;
  if (const char* root = host_root()) ask_for_refresh(root);
}

}  // namespace verbatim::preload
