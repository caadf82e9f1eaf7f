#pragma once

#include "cli/command.h"
#include "fabric/fault_rule.h"

namespace verbatim::cli {

/// Rules as the command line gives them.
struct RuleSources {
  std::vector<std::string> texts;
  std::vector<std::string> files;
  std::optional<uint64_t> seed;

  void add_file_and_seed_options(CLI::App& command, const std::string& file_option);
  /// The files' rules, and then the others. A mistake is a usage error.
  std::vector<fabric::FaultRule> read() const;
};

}  // namespace verbatim::cli
