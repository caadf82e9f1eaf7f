// The command line.

#include <fmt/format.h>

#include "cli/commands/check.h"
#include "cli/commands/describe.h"
#include "cli/commands/fabric.h"
#include "cli/commands/profile.h"
#include "cli/commands/run.h"
#include "cli/commands/sim.h"
#include "cli/commands/status.h"
#include "cli/services/analysis.h"
#include "cli/services/brokers.h"
#include "cli/services/recording.h"

namespace verbatim::cli {
namespace {

/// If the command line stopped short of a command, says which it could have named.
std::string missing_command(const CLI::App& app) {
  if (!app.get_subcommands().empty()) return missing_command(*app.get_subcommands().front());
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) names.push_back(command->get_name());
  }
  if (names.empty()) return {};
  const std::vector<std::string> given = app.remaining();
  if (!given.empty() && given[0].starts_with('-')) return {};
  return fmt::format("{}; name a command: {}",
                     given.empty() ? "nothing to do" : "there is no command " + given[0],
                     fmt::join(names, ", "));
}

/// Defining every command takes milliseconds, so a first word that names one gets that one alone.
void add_commands(CommandLine& line, std::string_view first_word) {
  using Command = std::pair<std::string_view, void (*)(CommandLine&)>;
  constexpr auto kCommands = std::to_array<Command>({{kRunCommand, add_run_command},
                                                     {kCheckCommand, add_check_command},
                                                     {kProfileCommand, add_profile_command},
                                                     {kSimCommand, add_sim_command},
                                                     {kStatusCommand, add_status_command},
                                                     {kFabricCommand, add_fabric_command},
                                                     {kBrokerCommand, add_broker_command},
                                                     {kAnalyserCommand, add_analyser_command},
                                                     {kRecorderCommand, add_recorder_command}});
  const auto* named = std::ranges::find(kCommands, first_word, &Command::first);
  if (named != kCommands.end()) return named->second(line);
  for (const auto& [name, add] : kCommands) add(line);
  add_describe_command(line);
}

int dispatch(std::span<char*> arguments) {
  CLI::App app("An RDMA NIC in software.", "verbatim");
  app.set_version_flag("--version", "verbatim " VERBATIM_VERSION);
  app.require_subcommand(0, 1);
  const size_t separator = std::ranges::find(arguments, std::string_view("--")) - arguments.begin();
  CommandLine line{app, arguments, separator};

  add_commands(line, separator > 1 ? arguments[1] : "");

  try {
    app.parse(static_cast<int>(separator), arguments.data());
    if (!line.action) throw CLI::ValidationError("name a command");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const std::string missing = missing_command(app);
    fmt::print(stderr, "verbatim: {}\n", missing.empty() ? error.what() : missing);
    return kUsageError;
  }
  const int status = line.action();
  if (std::fflush(stdout) != 0) fail_to(errno, "write to standard output");
  return status;
}

}  // namespace
}  // namespace verbatim::cli

int main(int argc, char** argv) {
  try {
    return verbatim::cli::dispatch({argv, static_cast<size_t>(argc)});
  } catch (const std::exception& error) {
    fmt::print(stderr, "verbatim: {}\n", error.what());
    return verbatim::cli::kOwnFailure;
  }
}
