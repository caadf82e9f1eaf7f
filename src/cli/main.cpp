// The command line.

#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <unistd.h>

#include <span>

#include "broker/server.h"
#include "cli/launch.h"
#include "cli/run.h"
#include "fabric/protocol.h"

namespace verbatim::cli {
namespace {

/// Fabrics and hosts become folders, so their names are kept plain.
std::string fault_in_name(const std::string& name) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || std::strchr("-_.", c); };
  if (!name.empty() && name.size() <= fabric::kMaxNameLength && name[0] != '.' &&
      std::all_of(name.begin(), name.end(), plain)) {
    return {};
  }
  return fmt::format("a name is 1 to {} letters, digits, '-', '_' or '.', with no '.' first",
                     fabric::kMaxNameLength);
}

template <class Value>
void add_choice(CLI::App& command, const std::string& name, std::optional<Value>& result,
                const std::map<std::string, Value>& choices, const std::string& help) {
  command
      .add_option_function<std::string>(
          name, [&result, choices](const std::string& word) { result = choices.at(word); }, help)
      ->check(CLI::IsMember(choices))
      ->type_name("");
}

void add_run_options(CLI::App& command, RunOptions& options) {
  command.add_option("--fabric", options.fabric, "Programs meet only on the same fabric")
      ->check(fault_in_name)
      ->type_name("NAME")
      ->capture_default_str();
  command.add_option("--host", options.host, "Each host has an adapter of its own")
      ->check(fault_in_name)
      ->type_name("NAME")
      ->capture_default_str();
  add_choice(command, "--link", options.link,
             {{"ib", LinkLayer::kInfiniBand}, {"roce", LinkLayer::kRoce}},
             "The fabric's link layer; a new fabric's default is ib");
  add_choice(command, "--atomics", options.atomics,
             {{"hca", fabric::AtomicLevel::kHca}, {"global", fabric::AtomicLevel::kGlobal}},
             "What atomics are serialised with; a new host's default is global");
  command.add_option("--memory", options.memory, "How peers reach registered memory")
      ->check(CLI::IsMember({"auto", "shared", "kernel"}))
      ->type_name("")
      ->capture_default_str();
}

int dispatch(std::span<char*> arguments) {
  CLI::App app("An RDMA NIC in software.", "verbatim");
  app.set_version_flag("--version", "verbatim " VERBATIM_VERSION);
  app.require_subcommand(0, 1);

  RunOptions options;
  CLI::App& run_command =
      *app.add_subcommand("run", "Run a command with an RDMA device: run [OPTIONS] -- CMD...");
  run_command.prefix_command();
  add_run_options(run_command, options);

  std::string folder;
  CLI::App& broker_command = *app.add_subcommand(kBrokerCommand)->group("");
  broker_command.add_option("folder", folder)->required();

  // What follows "--" belongs to the command, and must reach it untouched.
  auto command = std::find(arguments.begin(), arguments.end(), std::string_view("--"));
  try {
    app.parse(static_cast<int>(command - arguments.begin()), arguments.data());
    if (broker_command) {
      broker::serve({folder}, os::Fd(STDIN_FILENO));
      return EXIT_SUCCESS;
    }
    if (!run_command) throw CLI::ValidationError("name a command; `verbatim --help` lists them");
    const std::vector<std::string> rest = run_command.remaining();
    if (!rest.empty() && rest[0].starts_with('-')) {
      throw CLI::ValidationError("run has no option " + rest[0]);
    }
    command = rest.empty() && command != arguments.end() ? command + 1 : command - rest.size();
    if (command == arguments.end()) {
      throw CLI::ValidationError("nothing to run; try `verbatim run -- ibv_devinfo`");
    }
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fmt::print(stderr, "verbatim: {}\n", error.what());
    return kUsageError;
  }
  return run(options, &*command);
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
