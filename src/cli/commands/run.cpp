#include "cli/commands/run.h"

#include <unistd.h>

#include "cli/child/executable.h"
#include "cli/child/preloading.h"
#include "cli/child/supervise.h"
#include "cli/services/brokers.h"
#include "cli/session/session.h"
#include "fabric/connection.h"
#include "memory/route_choice.h"

namespace verbatim::cli {
namespace {

/// The reply has the host and its folder.
fabric::Reply join(fabric::Connection& broker, const RunOptions& options) {
  const os::Fd self(checked(os::sys(SYS_pidfd_open, getpid(), 0), "open a pidfd"));
  fabric::Join request{fabric::to_name(options.host), options.link, options.atomics,
                       options.new_host_atomics};
  if (options.listen) {
    if (options.host.empty()) request.host = fabric::to_name(options.listen->host_name());
    request.link = LinkLayer::kRoce;
    request.listening = options.listen->at;
  }
  const fabric::Reply joined = broker.ask(request, self.get()).reply;
  if (options.listen) options.listen->open(broker, joined.host);
  return joined;
}

/// Only the fabric knows whether it takes descriptions, or plain names alone.
std::string fault_in_host(const std::string& name) {
  const bool may_describe = !name.empty() && name.size() <= fabric::kMaxNameLength &&
                            name[0] != '.' &&
                            (name.find('/') == name.npos || name.find(' ') != name.npos);
  return may_describe ? "" : fault_in_name(name);
}

}  // namespace

void add_run_options(CLI::App& command, RunOptions& options) {
  command.prefix_command();
  command.add_option("--fabric", options.fabric, "Programs meet only on the same fabric")
      ->check(fault_in_name)
      ->type_name("NAME")
      ->capture_default_str();
  command
      .add_option("--host", options.host,
                  "Each host has an adapter of its own; in a topology, a description or a GUID")
      ->check(fault_in_host)
      ->type_name("NAME");
  add_link_option(command, options.link);
  command
      .add_option_function<std::string>(
          "--listen",
          [&options](const std::string& address) {
            if (options.link == LinkLayer::kInfiniBand) {
              throw CLI::ValidationError("--listen speaks RoCE, so it takes no --link ib");
            }
            options.listen = ListenOption::of(address);
          },
          "Speak RoCEv2 to other machines, from UDP port 4791 of this address")
      ->type_name("ADDRESS");
  add_choice(command, "--atomics", options.atomics,
             {{"hca", fabric::AtomicLevel::kHca}, {"global", fabric::AtomicLevel::kGlobal}},
             std::string("What atomics are serialised with; a new host's default is ") +
                 (options.new_host_atomics == fabric::AtomicLevel::kHca ? "hca" : "global"));
  command.add_option("--memory", options.memory, "How peers reach registered memory")
      ->check(CLI::IsMember({"auto", "shared", "kernel"}))
      ->type_name("WORD")
      ->capture_default_str();
  options.session.add_to(command);
}

char** find_command(const CommandLine& line, const CLI::App& command) {
  const std::vector<std::string> unparsed = command.remaining();
  if (!unparsed.empty() && unparsed[0].starts_with('-')) {
    throw CLI::ValidationError(command.get_name() + " has no option " + unparsed[0]);
  }
  const size_t start = unparsed.empty() ? line.separator + 1 : line.separator - unparsed.size();
  if (start >= line.arguments.size()) {
    throw CLI::ValidationError(
        "nothing to run; end the line with a command, such as `-- ibv_devinfo`");
  }
  return &line.arguments[start];
}

int run(const RunOptions& options, char** command, Watcher* watcher) {
  // This fails with the cause, before an earlier report, capture or profile has been replaced.
  if (find_program(command[0]).empty()) return become(command);
  const std::string library = find_library();
  const fabric::Location location = locate_fabric(options.fabric);
  fabric::Connection broker(connect_or_start(location));
  const fabric::Reply joined = join(broker, options);
  preload(library);
  warn_unless_preloadable(command[0]);
  setenv(fabric::kHostVariable, location.root_of(joined.folder.data()).c_str(), 1);
  setenv(memory::kRouteVariable, options.memory.c_str(), 1);
  if (!options.session.need_session() && watcher == nullptr) {
    // PID 1 adopts the broker, and the command must not find a child that it never made.
    return getpid() == 1 ? supervise(command).pass_on() : become(command);
  }

  Session session(broker, joined.host, options.session);
  std::vector<std::string> words;
  std::vector<char*> watched;
  if (watcher != nullptr) {
    words = watcher->start(location, command);
    for (std::string& word : words) watched.push_back(word.data());
    watched.push_back(nullptr);
    command = watched.data();
  }
  session.begin();
  std::function<void()> follow;
  if (options.session.logs() || watcher != nullptr) {
    follow = [&] {
      session.follow();
      if (watcher != nullptr) watcher->follow();
    };
  }
  const Ending ending = supervise(command, follow);
  const bool crossed = !options.session.require_traffic || session.confirm_traffic();
  const bool satisfied = (session.finish() || !options.session.require_faults) && crossed;
  if (const auto status = watcher != nullptr ? watcher->finish() : std::nullopt) return *status;
  return ending.succeeded() && !satisfied ? kRequirementUnmet : ending.pass_on();
}

void add_run_command(CommandLine& line) {
  const auto options = std::make_shared<RunOptions>();
  CLI::App& command = *line.app.add_subcommand(
      kRunCommand, "Run a command with an RDMA device: run [OPTIONS] -- CMD...");
  add_run_options(command, *options);
  command.callback([&line, &command, options] {
    char** words = find_command(line, command);
    options->session.finish_parsing();
    line.action = [options, words] { return run(*options, words); };
  });
}

}  // namespace verbatim::cli
