#include "cli/run.h"

#include <unistd.h>

#include "cli/launch.h"
#include "cli/preloading.h"
#include "cli/session.h"
#include "cli/supervise.h"
#include "fabric/connection.h"
#include "memory/route_choice.h"

namespace verbatim::cli {
namespace {

struct RunOptions {
  std::string fabric = "default";
  /// Left out, these follow a fabric or host that is running already.
  std::string host;
  std::optional<LinkLayer> link;
  std::optional<fabric::AtomicLevel> atomics;
  std::string memory = "auto";
  SessionOptions session;
};

/// The reply has the host and its folder.
fabric::Reply join(fabric::Connection& broker, const RunOptions& options) {
  const os::Fd self(checked(os::sys(SYS_pidfd_open, getpid(), 0), "open a pidfd"));
  return broker
      .ask(fabric::Join{fabric::to_name(options.host), options.link, options.atomics}, self.get())
      .reply;
}

/// `command` ends in a null pointer. Returns an exit status, unless it has become the command.
int run(const RunOptions& options, char** command) {
  const std::string library = find_library();
  const fabric::Location location = locate_fabric(options.fabric);
  fabric::Connection broker(connect_or_start(location));
  const fabric::Reply joined = join(broker, options);
  preload(library);
  warn_unless_preloadable(command[0]);
  setenv(fabric::kHostVariable, location.root_of(joined.folder.data()).c_str(), 1);
  setenv(memory::kRouteVariable, options.memory.c_str(), 1);
  if (!options.session.need_session()) return become(command);

  Session session(broker, joined.host, options.session);
  std::function<void()> follow_log;
  if (options.session.logs()) follow_log = [&] { session.follow(); };
  const Ending ending = supervise(command, follow_log);
  const bool crossed = !options.session.require_traffic || session.confirm_traffic();
  const bool satisfied = (session.finish() || !options.session.require_faults) && crossed;
  return ending.succeeded() && !satisfied ? kRequirementUnmet : ending.pass_on();
}

/// Only the fabric knows whether it takes descriptions, or plain names alone.
std::string fault_in_host(const std::string& name) {
  const bool may_describe = !name.empty() && name.size() <= fabric::kMaxNameLength &&
                            name[0] != '.' &&
                            (name.find('/') == name.npos || name.find(' ') != name.npos);
  return may_describe ? "" : fault_in_name(name);
}

void add_run_options(CLI::App& command, RunOptions& options) {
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
  add_choice(command, "--atomics", options.atomics,
             {{"hca", fabric::AtomicLevel::kHca}, {"global", fabric::AtomicLevel::kGlobal}},
             "What atomics are serialised with; a new host's default is global");
  command.add_option("--memory", options.memory, "How peers reach registered memory")
      ->check(CLI::IsMember({"auto", "shared", "kernel"}))
      ->type_name("")
      ->capture_default_str();
  options.session.add_to(command);
}

/// The command starts after "--", or at the first word that is not an option.
char** find_command(const CommandLine& line, const std::vector<std::string>& unparsed) {
  if (!unparsed.empty() && unparsed[0].starts_with('-')) {
    throw CLI::ValidationError("run has no option " + unparsed[0]);
  }
  const size_t start = unparsed.empty() ? line.separator + 1 : line.separator - unparsed.size();
  if (start >= line.arguments.size()) {
    throw CLI::ValidationError("nothing to run; try `verbatim run -- ibv_devinfo`");
  }
  return &line.arguments[start];
}

}  // namespace

void add_run_command(CommandLine& line) {
  const auto options = std::make_shared<RunOptions>();
  CLI::App& command =
      *line.app.add_subcommand("run", "Run a command with an RDMA device: run [OPTIONS] -- CMD...");
  command.prefix_command();
  add_run_options(command, *options);
  command.callback([&line, &command, options] {
    char** words = find_command(line, command.remaining());
    options->session.read_rules();
    line.action = [options, words] { return run(*options, words); };
  });
}

}  // namespace verbatim::cli
