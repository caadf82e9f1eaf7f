#include "cli/commands/status.h"

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "cli/services/brokers.h"
#include "os/unix_socket.h"
#include "report/status.h"

namespace verbatim::cli {
namespace {

struct StatusOptions {
  std::string fabric = default_fabric();
  std::string format = "text";
  bool watch = false;
  bool all = false;
  std::optional<double> interval;

  bool json() const { return format == "json"; }
  std::chrono::duration<double> period() const {
    return std::chrono::duration<double>(interval.value_or(watch ? 1 : 0.25));
  }
};

/// A connection would keep the fabric from ending, so each snapshot has its own.
std::optional<nic::Snapshot> take_snapshot(const fabric::Location& location) {
  os::Fd socket = os::connect_to(location.socket());
  if (!socket) return std::nullopt;
  try {
    fabric::Connection broker(std::move(socket));
    return nic::Snapshot::load(broker.ask(fabric::TakeSnapshot{}).passed);
  } catch (const Error& error) {
    if (error.code() != ECONNRESET && error.code() != ENODEV) throw;
    return std::nullopt;
  }
}

std::string absence(const std::string& name, const fabric::Location& location) {
  std::set<std::string> others;
  for (const auto& entry : std::filesystem::directory_iterator(location.parent())) {
    const std::string other = entry.path().filename();
    std::error_code ignored;
    if (other != name && fabric::is_plain_name(other) &&
        std::filesystem::is_socket(fabric::Location{entry.path()}.socket(), ignored)) {
      others.insert(other);
    }
  }
  return fmt::format("no fabric named {} is running{}{}", name,
                     others.empty() ? "" : "; try --fabric with one of ", fmt::join(others, ", "));
}

void show(const StatusOptions& options, const nic::Snapshot& before, const nic::Snapshot& now) {
  constexpr size_t kRows = 10;
  const report::Status status(options.fabric, before, now);
  if (options.json()) {
    report::print_json(stdout, status);
  } else {
    report::print_text(stdout, status, options.all ? SIZE_MAX : kRows);
  }
}

void flush_output() {
  if (std::fflush(stdout) != 0) fail_to(errno, "write the status");
}

int show_once(const StatusOptions& options, const fabric::Location& location) {
  const std::optional<nic::Snapshot> before = take_snapshot(location);
  if (!before) fail(ENOENT, absence(options.fabric, location));
  std::this_thread::sleep_for(options.period());
  const std::optional<nic::Snapshot> now = take_snapshot(location);
  show(options, *before, now ? *now : *before);
  flush_output();
  return EXIT_SUCCESS;
}

[[noreturn]] void watch(const StatusOptions& options, const fabric::Location& location) {
  const char* between = isatty(STDOUT_FILENO) == 1 ? "\x1b[H\x1b[2J" : "\n";
  for (std::optional<nic::Snapshot> before;; std::this_thread::sleep_for(options.period())) {
    std::optional<nic::Snapshot> now = take_snapshot(location);
    if (!options.json()) fmt::print("{}", between);
    if (now) {
      show(options, before ? *before : *now, *now);
    } else if (options.json()) {
      report::print_json_of_absent(stdout, options.fabric);
    } else {
      fmt::print("{}\n", absence(options.fabric, location));
    }
    flush_output();
    before = std::move(now);
  }
}

/// Looking more often than the broker lingers would keep it from ending.
std::string fault_in_interval(const std::string& text) {
  double seconds = 0;
  const bool good = CLI::detail::lexical_cast(text, seconds) && seconds >= 0.1 && seconds <= 3600;
  return good ? "" : "give a number of seconds from 0.1 to 3600";
}

}  // namespace

void add_status_command(CommandLine& line) {
  const auto options = std::make_shared<StatusOptions>();
  CLI::App& command = *line.app.add_subcommand(
      kStatusCommand, "Show a fabric's hosts, processes, QPs, regions and counters");
  command.add_option("--fabric", options->fabric, "The fabric, which is not started")
      ->check(fault_in_name)
      ->type_name("NAME")
      ->capture_default_str();
  command.add_option("--format", options->format, "JSON has every object, on one line")
      ->check(CLI::IsMember({"text", "json"}))
      ->type_name("")
      ->capture_default_str();
  command.add_flag("--all", options->all, "List every object, not ten of each kind");
  command.add_flag("--watch", options->watch, "Show it again and again, until interrupted");
  command
      .add_option("--interval", options->interval,
                  "What rates are measured over; 0.25, or 1 with --watch")
      ->check(fault_in_interval)
      ->type_name("SECONDS");
  command.callback([&line, options] {
    line.action = [options] {
      const fabric::Location location = locate_fabric(options->fabric);
      if (options->watch) watch(*options, location);
      return show_once(*options, location);
    };
  });
}

}  // namespace verbatim::cli
