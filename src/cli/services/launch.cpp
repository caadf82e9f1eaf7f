#include "cli/services/launch.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "broker/server.h"
#include "os/unix_socket.h"

namespace verbatim::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kBrokerCommand = "broker";
constexpr const char* kRuntimeVariable = "VERBATIM_RUNTIME_DIR";

void make_private_folder(const std::string& path) {
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_to(errno, "create " + path);
}

/// Keeps nothing of the command that started it: a pipe held open here would hang its reader.
[[noreturn]] void become_service(const char* name, const fabric::Location& location, int listener) {
  setsid();
  dup2(listener, STDIN_FILENO);
  fcntl(STDIN_FILENO, F_SETFD, 0);
  const int null = open("/dev/null", O_WRONLY);
  dup2(null, STDOUT_FILENO);
  dup2(null, STDERR_FILENO);
  closefrom(STDERR_FILENO + 1);
  sigset_t none{};
  sigprocmask(SIG_SETMASK, &none, nullptr);
  umask(S_IRWXG | S_IRWXO);
  const std::array<const char*, 1> no_environment{};
  if (chdir("/") == 0) {
    execle("/proc/self/exe", "verbatim", name, location.folder.c_str(), nullptr,
           no_environment.data());
  }
  _exit(EXIT_FAILURE);
}

}  // namespace

/// Two forks, so that the user's program does not find a child that it never made.
void start_service(const char* name, const fabric::Location& location, const os::Fd& listener) {
  const pid_t child = fork();
  if (child < 0) fail_to(errno, std::string("start the fabric's ") + name);
  if (child == 0) {
    if (fork() == 0) become_service(name, location, listener.get());
    _exit(EXIT_SUCCESS);
  }
  os::sys_retry(SYS_wait4, child, nullptr, 0, nullptr);
}

void add_service_command(CommandLine& line, const char* name, Serve serve) {
  const auto location = std::make_shared<fabric::Location>();
  CLI::App& command = *line.app.add_subcommand(name)->group("");
  command.add_option("folder", location->folder)->required();
  command.callback([&line, location, serve] {
    line.action = [location, serve] {
      serve(*location, os::Fd(STDIN_FILENO));
      return EXIT_SUCCESS;
    };
  });
}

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
  const os::Fd nobody_else_starts = broker::lock_brokers(location);
  if (os::Fd socket = os::connect_to(location.socket())) return socket;

  // A broker that was killed has left its files. Any other folder is not ours to remove.
  if (fs::is_socket(location.socket())) fs::remove_all(location.folder);
  make_private_folder(location.folder);
  if (!fs::is_empty(location.folder)) {
    fail(EEXIST, location.folder + " holds other files; choose another --fabric");
  }
  const os::Fd listener = os::listen_at(location.socket());
  os::Fd socket = os::connect_to(location.socket());
  start_service(kBrokerCommand, location, listener);
  return socket;
}

fabric::Connection connect_to_running(const std::string& name) {
  os::Fd socket = os::connect_to(locate_fabric(name).socket());
  if (!socket) fail(ENOENT, "no fabric named " + name + " is running");
  return fabric::Connection(std::move(socket));
}

}  // namespace verbatim::cli
