#include "cli/services/brokers.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "broker/server.h"
#include "cli/services/launch.h"
#include "os/unix_socket.h"

namespace verbatim::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRuntimeVariable = "VERBATIM_RUNTIME_DIR";

void make_private_folder(const std::string& path) {
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_to(errno, "create " + path);
}

/// A broker that was killed has left its files. Any other folder is not ours to remove.
void remove_remains(const fabric::Location& location) {
  if (fs::is_socket(location.socket())) fs::remove_all(location.folder);
}

/// The socket's peer is the command that made it, but the kernel also knows who sends a reply, and
/// every build replies to a stranger. Zero if the broker cannot be seen from here.
pid_t pid_of(fabric::Connection& broker) {
  constexpr int kOn = 1;
  setsockopt(broker.fd(), SOL_SOCKET, SO_PASSCRED, &kOn, sizeof kOn);
  broker.tell(fabric::EndFabric{});
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr reply{.msg_control = control.data(), .msg_controllen = control.size()};
  ucred sender{};
  if (os::sys_retry(SYS_recvmsg, broker.fd(), &reply, 0) >= 0 && CMSG_FIRSTHDR(&reply) != nullptr) {
    std::memcpy(&sender, CMSG_DATA(CMSG_FIRSTHDR(&reply)), sizeof sender);
  }
  return sender.pid;
}

}  // namespace

void add_broker_command(CommandLine& line) {
  add_service_command(line, kBrokerCommand, broker::serve);
}

fabric::Location locate_fabric(const std::string& name) {
  const char* chosen = std::getenv(kRuntimeVariable);
  const std::string runtime =
      chosen != nullptr && *chosen != '\0' ? chosen : "/tmp/verbatim-" + std::to_string(geteuid());
  make_private_folder(runtime);
  struct stat link {};
  struct stat folder {};
  if (lstat(runtime.c_str(), &link) != 0 || stat(runtime.c_str(), &folder) != 0) {
    fail_to(errno, "use " + runtime);
  }
  if (!S_ISDIR(folder.st_mode) || folder.st_uid != geteuid() || link.st_uid != geteuid() ||
      (folder.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail(EACCES, runtime + " is not a folder that only you can write to; set " + kRuntimeVariable +
                     " to one that is");
  }
  return {fs::canonical(runtime) / name};
}

os::Fd connect_or_start(const fabric::Location& location) {
  return reach_service(kBrokerCommand, location, location.socket(), [&] {
    remove_remains(location);
    make_private_folder(location.folder);
    if (!fs::is_empty(location.folder)) {
      fail(EEXIST, location.folder + " holds other files; choose another --fabric");
    }
  });
}

fabric::Connection connect_to_running(const std::string& name) {
  os::Fd socket = os::connect_to(locate_fabric(name).socket());
  if (!socket) fail(ENOENT, "no fabric named " + name + " is running");
  return fabric::Connection(std::move(socket));
}

void kill_foreign_broker(fabric::Connection& broker, const fabric::Location& location) {
  const os::Fd process(os::sys(SYS_pidfd_open, pid_of(broker), 0));
  require(static_cast<bool>(process),
          "the fabric is another build's, and its broker cannot be found from here", ESRCH);
  checked(os::sys(SYS_pidfd_send_signal, process.get(), SIGKILL, nullptr, 0), "end the broker");
  pollfd end{process.get(), POLLIN};
  os::sys_retry(SYS_poll, &end, 1, -1);
  const os::Fd nobody_starts = broker::lock_brokers(location);
  if (!os::connect_to(location.socket())) remove_remains(location);
}

}  // namespace verbatim::cli
