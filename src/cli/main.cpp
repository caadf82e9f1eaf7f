// The command line.

#include <fmt/core.h>

#include "cli/analysis.h"
#include "cli/check.h"
#include "cli/describe.h"
#include "cli/fabric.h"
#include "cli/launch.h"
#include "cli/run.h"
#include "cli/status.h"

namespace verbatim::cli {
namespace {

int dispatch(std::span<char*> arguments) {
  CLI::App app("An RDMA NIC in software.", "verbatim");
  app.set_version_flag("--version", "verbatim " VERBATIM_VERSION);
  app.require_subcommand(0, 1);
  const size_t separator = std::ranges::find(arguments, std::string_view("--")) - arguments.begin();
  CommandLine line{app, arguments, separator};

  add_run_command(line);
  add_check_command(line);
  add_status_command(line);
  add_fabric_command(line);
  add_broker_command(line);
  add_analyser_command(line);
  add_describe_command(line);

  try {
    app.parse(static_cast<int>(separator), arguments.data());
    if (!line.action) throw CLI::ValidationError("name a command; `verbatim --help` lists them");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fmt::print(stderr, "verbatim: {}\n", error.what());
    return kUsageError;
  }
  return line.action();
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
