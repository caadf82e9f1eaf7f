#include "cli/services/launch.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "broker/server.h"
#include "os/unix_socket.h"

namespace verbatim::cli {
namespace {

/// Keeps nothing of the command that started it: a pipe held open here would hang its reader, and
/// the cores that one command was confined to are no place to serve all the others.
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
  cpu_set_t any_core;
  std::memset(&any_core, 0xff, sizeof any_core);
  sched_setaffinity(0, sizeof any_core, &any_core);
  // Only this program's own libraries may need something of the environment.
  std::array<const char*, 2> environment{};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::string_view(*variable).starts_with("LD_LIBRARY_PATH=")) environment[0] = *variable;
  }
  execle("/proc/self/exe", "verbatim", name, location.folder.c_str(), nullptr, environment.data());
  _exit(EXIT_FAILURE);
}

/// Two forks, so that the user's program does not find a child that it never made.
void start_service(const char* name, const fabric::Location& location, const os::Fd& listener) {
  // A subreaper would get the orphan back.
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  prctl(PR_SET_CHILD_SUBREAPER, 0);
  const pid_t child = fork();
  if (child < 0) fail_to(errno, std::string("start the fabric's ") + name);
  if (child == 0) {
    if (fork() == 0) become_service(name, location, listener.get());
    _exit(EXIT_SUCCESS);
  }
  os::sys_retry(SYS_wait4, child, nullptr, 0, nullptr);
  prctl(PR_SET_CHILD_SUBREAPER, is_subreaper);
}

}  // namespace

os::Fd reach_service(const char* name, const fabric::Location& location, const std::string& path,
                     os::FunctionRef<void()> make_room) {
  const os::Fd nobody_else_starts = broker::lock_brokers(location);
  if (os::Fd socket = os::connect_to(path)) return socket;
  make_room();
  const os::Fd listener = os::listen_at(path);
  os::Fd socket = os::connect_to(path);
  start_service(name, location, listener);
  return socket;
}

void add_service_command(CommandLine& line, const char* name, Serve serve) {
  const auto location = std::make_shared<fabric::Location>();
  CLI::App& command = *line.app.add_subcommand(name)->group("");
  command.add_option("folder", location->folder)->required();
  command.callback([&line, location, serve] {
    line.action = [location, serve] {
      // Not before exec, since the path to its libraries may be relative.
      std::filesystem::current_path("/");
      serve(*location, os::Fd(STDIN_FILENO));
      return EXIT_SUCCESS;
    };
  });
}

}  // namespace verbatim::cli
