#include "cli/commands/sim.h"

#include <fmt/format.h>
#include <unistd.h>

#include "cli/write_file.h"
#include "model/nic/nic_file.h"
#include "os/error.h"
#include "report/sweep.h"

namespace verbatim::cli {
namespace {

struct SimOptions {
  std::string nic = "cx5";
  std::string format = "text";
  std::string chart;
  bool print_nic = false;
  std::vector<model::Setting> settings;
  std::vector<std::string> sets;
  std::vector<std::string> sweeps;
};

model::Sweep plan_sweep(const SimOptions& options) {
  std::vector<model::Setting> fixed = options.settings;
  std::vector<model::Setting> axes;
  return as_usage([&] {
    std::ranges::transform(options.sets, std::back_inserter(fixed), model::Setting::parse);
    std::ranges::transform(options.sweeps, std::back_inserter(axes), model::Setting::parse);
    model::Sweep sweep(options.nic, fixed, axes);
    require(options.chart.empty() || sweep.points()[0].position,
            "--chart needs a first --sweep whose values are numbers");
    return sweep;
  });
}

void show_progress(size_t done, size_t all) {
  constexpr size_t kWidth = 40;
  fmt::print(stderr, "\r[{:<{}}] {} of {}{}", std::string(kWidth * done / all, '#'), kWidth, done,
             all, done == all ? "\r\x1b[K" : "");
}

int simulate(const SimOptions& options, model::Sweep& sweep) {
  if (options.print_nic) {
    fmt::print("{}", to_toml(sweep.points()[0].simulation.nic));
    return EXIT_SUCCESS;
  }
  const bool watched = !sweep.axes().empty() && isatty(STDERR_FILENO) == 1;
  const auto progress = [&](size_t done) {
    if (watched) show_progress(done, sweep.points().size());
  };
  progress(0);
  sweep.run(progress);
  if (!options.chart.empty()) {
    write_file(options.chart, [&](std::ostream& out) { out << report::chart_page(sweep); });
  }
  if (options.format == "text") report::print_text(stdout, sweep);
  if (options.format == "csv") report::print_csv(stdout, sweep);
  if (options.format == "json") report::print_json(stdout, sweep);
  return EXIT_SUCCESS;
}

CLI::Option* add_setting(CLI::App& command, SimOptions& options, const std::string& name,
                         const std::string& help) {
  const auto keep = [&options, name](const std::string& value) {
    options.settings.push_back({name, value});
  };
  return command.add_option_function<std::string>("--" + name, keep, help);
}

void add_workload_options(CLI::App& command, SimOptions& options) {
  model::Workload defaults;
  for (const model::Parameter& parameter : parameters_of(defaults)) {
    if (parameter.is_flag) {
      const auto keep = [&options, name = parameter.name] {
        options.settings.push_back({name, "true"});
      };
      command.add_flag_callback("--" + parameter.name, keep, parameter.help);
    } else {
      const std::string value = parameter.get();
      CLI::Option* option = add_setting(command, options, parameter.name, parameter.help);
      if (!parameter.words.empty()) option->check(suggesting(parameter.words));
      option->type_name(std::isdigit(value[0]) != 0 ? "N" : "WORD")
          ->default_str(value != "0" ? value : "");
    }
  }
}

}  // namespace

void add_sim_command(CommandLine& line) {
  const auto options = std::make_shared<SimOptions>();
  CLI::App& command =
      *line.app.add_subcommand(kSimCommand, "Model a hardware NIC's rate on a described workload");
  add_nic_option(command, options->nic);
  add_workload_options(command, *options);
  add_setting(command, *options, "cache", "Misses are blocking, non-blocking or gccache")
      ->check(suggesting({"blocking", "non-blocking", "gccache"}))
      ->type_name("WORD");
  add_setting(command, *options, "clear", "The Clear protocol is held or plain")
      ->check(suggesting({"held", "plain"}))
      ->type_name("WORD");
  command.add_option("--set", options->sets, "Change a key of the NIC, as in qpc.ways=16")
      ->type_name("NAME=VALUE");
  command
      .add_option("--sweep", options->sweeps,
                  "Vary an option or a key, as in qps=16..4096 or nic=cx3,cx5; may be repeated")
      ->type_name("NAME=VALUES");
  command.add_option("--format", options->format, "Text has a chart of a sweep")
      ->check(CLI::IsMember({"text", "csv", "json"}))
      ->type_name("")
      ->capture_default_str();
  command.add_option("--chart", options->chart, "Also draw the sweep in an HTML file")
      ->type_name("FILE");
  command.add_flag("--print-nic", options->print_nic, "Print the NIC as a file, and run nothing");
  command.callback([&line, options] {
    line.action = [options, sweep = plan_sweep(*options)]() mutable {
      return simulate(*options, sweep);
    };
  });
}

}  // namespace verbatim::cli
