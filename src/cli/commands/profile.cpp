#include "cli/commands/profile.h"

#include <fmt/format.h>

#include <filesystem>

#include "cli/child/observe.h"
#include "cli/commands/run.h"
#include "cli/services/recording.h"
#include "cli/write_file.h"
#include "model/nic/nic_file.h"
#include "model/replay/profiler.h"
#include "report/html/profile_page.h"
#include "report/perf_data.h"
#include "report/profile_summary.h"
#include "report/words.h"

namespace verbatim::cli {
namespace {

struct ProfileOptions {
  RunOptions run;
  std::string folder;
  std::string nic = "cx5";
  std::optional<model::host::Processor> processor;
  std::optional<model::replay::Adapters> adapters;
  bool verbs_only = false;
  std::string saved_trace;
};

class Profiling final : public Watcher {
 public:
  /// Whatever can be found wrong is found before the command runs.
  explicit Profiling(const ProfileOptions& options)
      : options_(options), nic_(model::load_nic(options.nic)), folder_(options.folder) {
    if (!options.saved_trace.empty()) trace_.emplace(options.saved_trace);
    std::error_code error;
    std::filesystem::create_directories(folder_, error);
    if (error) fail_to(error.value(), "create " + options.folder);
  }

  std::vector<std::string> start(const fabric::Location& location, char** command) override {
    std::vector<std::string> words;
    for (char** word = command; *word != nullptr; ++word) words.emplace_back(*word);
    const std::string text = fmt::to_string(fmt::join(words, " "));
    if (!options_.verbs_only) words = observed(command, location);
    recording_.emplace(location, folder_ / "trace", text);
    return words;
  }

  void follow() override {}

  std::optional<int> finish() override {
    const bool saw_all = recording_->finish();
    trace_.emplace(folder_ / "trace");
    report(stderr);
    return saw_all ? std::optional<int>() : kOwnFailure;
  }

  void report(std::FILE* terminal) const {
    const model::Profile profile = model::replay::make_profile(
        *trace_, nic_, options_.processor.value_or(model::host::kProcessors[0]), options_.adapters);
    write_file(folder_ / "summary.json",
               [&](std::ostream& out) { out << report::as_json(profile); });
    write_file(folder_ / "report.html",
               [&](std::ostream& out) { report::write_html(out, profile); });
    write_file(folder_ / "perf.data",
               [&](std::ostream& out) { report::write_perf_data(out, profile); });
    fmt::print(terminal, "{}\n  More is in {}\n", report::as_text(profile),
               report::printable((folder_ / "report.html").string()));
  }

 private:
  ProfileOptions options_;
  model::NicSpec nic_;
  std::filesystem::path folder_;
  std::optional<Recording> recording_;
  std::optional<recording::TraceFile> trace_;
};

void add_profile_options(CLI::App& command, ProfileOptions& options) {
  command.add_option("-o,--output", options.folder, "For the trace and the reports")
      ->required()
      ->check(fault_in_path)
      ->type_name("DIR");
  add_nic_option(command, options.nic);
  std::map<std::string, model::host::Processor> processors;
  for (const auto& one : model::host::kProcessors) processors.emplace(one.name, one);
  add_choice(command, "--cpu", options.processor, processors,
             fmt::format("Whose caches the host has; the default is {}",
                         model::host::kProcessors[0].name));
  add_choice(command, "--adapters", options.adapters,
             {{"process", model::replay::Adapters::kPerProcess},
              {"host", model::replay::Adapters::kPerHost}},
             "Who has a modelled NIC to itself; by default a host if there are several");
  command.add_option("--replay", options.saved_trace, "A saved trace, in place of a command")
      ->check(fault_in_path)
      ->type_name("FILE");
  command.add_flag("--verbs-only", options.verbs_only,
                   "Leave out the CPU's accesses: far faster, but blind to cache lines");
  add_run_options(command, options.run);
}

/// CLI11's own exclusion would fill the help with it.
void refuse_recording_options(const CLI::App& command) {
  const std::vector<const CLI::Option*> all = command.get_options();
  for (auto option = std::ranges::find(all, command.get_option("--verbs-only"));
       option != all.end(); ++option) {
    if (!(*option)->empty()) throw CLI::ExcludesError("--replay", (*option)->get_name());
  }
}

}  // namespace

void add_profile_command(CommandLine& line) {
  const auto options = std::make_shared<ProfileOptions>();
  CLI::App& command = *line.app.add_subcommand(
      kProfileCommand, "Model what a command would do to a hardware NIC: profile -o DIR -- CMD...");
  add_profile_options(command, *options);
  command.callback([&line, &command, options] {
    const bool replays = !options->saved_trace.empty();
    if (replays) refuse_recording_options(command);
    char** words = nullptr;
    if (!replays || !command.remaining().empty() || line.separator + 1 < line.arguments.size()) {
      words = find_command(line, command);
      if (replays) throw CLI::ValidationError("give a command or --replay, but not both");
    }
    options->run.session.finish_parsing();
    const auto profiling = as_usage([&] { return std::make_shared<Profiling>(*options); });
    line.action = [options, words, profiling] {
      if (words != nullptr) return run(options->run, words, profiling.get());
      profiling->report(stdout);
      return EXIT_SUCCESS;
    };
  });
}

}  // namespace verbatim::cli
