#include "cli/commands/check.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "cli/child/observe.h"
#include "cli/commands/run.h"
#include "cli/output_file.h"
#include "cli/services/analysis.h"
#include "nic/hostility.h"
#include "report/formats.h"
#include "report/symbols.h"

namespace verbatim::cli {
namespace {

constexpr uint64_t kDefaultSeed = 1;

enum class Format : uint8_t { kText, kJson, kSarif };

struct CheckOptions {
  RunOptions run{.new_host_atomics = fabric::AtomicLevel::kHca};
  std::optional<Format> format;
  std::string output;
  std::vector<std::string> suppression_files;
};

report::Suppressions read_suppressions(const std::vector<std::string>& paths) {
  report::Suppressions suppressions;
  for (const std::string& path : paths) {
    std::ifstream file(path);
    if (!file) fail_to(errno, "read " + path);
    suppressions.read(file, path);
    if (file.bad()) fail_to(errno, "read " + path);
  }
  return suppressions;
}

class Checker final : public Watcher {
 public:
  explicit Checker(const CheckOptions& options)
      : format_(options.format.value_or(Format::kText)),
        seed_(options.run.session.sources.seed.value_or(kDefaultSeed)),
        report_([this](const check::CodeAddress& code) { return symbols_.frames_at(code); },
                read_suppressions(options.suppression_files)) {
    if (!options.output.empty()) output_.emplace(options.output, DEFFILEMODE, "write");
  }

  std::vector<std::string> start(const fabric::Location& location, char** command) override {
    std::vector<std::string> words = observed(command, location);
    setenv(nic::kSeedVariable, std::to_string(seed_).c_str(), 1);
    analysis_.emplace(location, [this](const check::Finding& finding) {
      const report::Entry* entry = report_.add(finding);
      if (entry != nullptr && format_ == Format::kText) write(as_text(*entry));
    });
    if (output_) output_->begin();
    return words;
  }

  void follow() override { analysis_->follow(); }

  std::optional<int> finish() override {
    const bool complete = analysis_->finish();
    write(format_ == Format::kText   ? text_summary(report_)
          : format_ == Format::kJson ? as_json(report_)
                                     : as_sarif(report_, VERBATIM_VERSION, folder_));
    if (output_) fmt::print(stderr, "{}", text_summary(report_));
    if (!complete) fmt::print(stderr, "verbatim: events were lost, so the check is incomplete\n");
    if (write_error_ != 0 && output_) {
      fmt::print(stderr, "verbatim: write {}: {}\n", output_->path(), std::strerror(write_error_));
    }
    if (report_.count(check::Severity::kError) > 0) return kErrorsFound;
    return complete && (write_error_ == 0 || !output_) ? std::optional<int>() : kOwnFailure;
  }

 private:
  /// A failure is kept for later, so that the command runs on.
  void write(std::string_view text) {
    if (write_error_ == 0) write_error_ = write_all(output_ ? output_->fd() : STDERR_FILENO, text);
  }

  Format format_;
  uint64_t seed_;
  std::string folder_ = std::filesystem::current_path();
  std::optional<OutputFile> output_;
  int write_error_ = 0;
  report::Symbols symbols_;
  report::Report report_;
  std::optional<Analysis> analysis_;
};

}  // namespace

void add_check_command(CommandLine& line) {
  const auto options = std::make_shared<CheckOptions>();
  CLI::App& command = *line.app.add_subcommand(
      kCheckCommand,
      "Report what a command relies on and is not promised: check [OPTIONS] -- CMD...");
  add_choice(command, "--format", options->format,
             {{"text", Format::kText}, {"json", Format::kJson}, {"sarif", Format::kSarif}},
             "Of the report; the default is text");
  command.add_option("--output", options->output, "For the report, instead of standard error")
      ->check(fault_in_path)
      ->type_name("FILE");
  command.add_option("--suppress", options->suppression_files, "Findings to leave out")
      ->allow_extra_args(false)
      ->type_name("FILE");
  add_run_options(command, options->run);
  command.get_option("--seed")->description("Decides the NIC's choices and the rules' chances");
  command.callback([&line, &command, options] {
    char** words = find_command(line, command);
    options->run.session.finish_parsing();
    const auto checker = as_usage([&] { return std::make_shared<Checker>(*options); });
    line.action = [options, words, checker] { return run(options->run, words, checker.get()); };
  });
}

}  // namespace verbatim::cli
