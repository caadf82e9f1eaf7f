#pragma once

#include "cli/command.h"
#include "cli/session/listen.h"
#include "cli/session/session.h"
#include "fabric/location.h"

namespace verbatim::cli {

struct RunOptions {
  std::string fabric = default_fabric();
  /// Left out, these follow a fabric or host that is running already.
  std::string host;
  std::optional<LinkLayer> link;
  std::optional<fabric::AtomicLevel> atomics;
  fabric::AtomicLevel new_host_atomics = fabric::AtomicLevel::kGlobal;
  std::optional<ListenOption> listen;
  std::string memory = "auto";
  SessionOptions session;
};

/// What another command adds to a run.
class Watcher {
 public:
  virtual ~Watcher() = default;

  /// Called once the fabric is joined. Returns what to execute for the user's command.
  virtual std::vector<std::string> start(const fabric::Location& location, char** command) = 0;
  /// Called now and then while the command runs.
  virtual void follow() = 0;
  /// Returns an exit status, if it has one to replace the command's.
  virtual std::optional<int> finish() = 0;
};

void add_run_options(CLI::App& command, RunOptions& options);
/// The user's command starts after "--", or at the first word that is not an option.
char** find_command(const CommandLine& line, const CLI::App& command);
/// `command` ends in a null pointer. Returns an exit status, unless it has become the command.
int run(const RunOptions& options, char** command, Watcher* watcher = nullptr);

inline constexpr const char* kRunCommand = "run";

/// `verbatim run`: joins a fabric and becomes the command, so signals, streams and the exit status
/// need no passing on. It stays as the parent only for an option that has something to report,
/// or as PID 1.
void add_run_command(CommandLine& line);

}  // namespace verbatim::cli
