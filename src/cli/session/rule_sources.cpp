#include "cli/session/rule_sources.h"

#include "rules/file.h"
#include "rules/values.h"

namespace verbatim::cli {

void RuleSources::add_file_and_seed_options(CLI::App& command, const std::string& file_option) {
  command.add_option(file_option, files, "Fault rules from a TOML file")
      ->allow_extra_args(false)
      ->type_name("FILE");
  const auto set_seed = [this](const std::string& word) {
    try {
      seed = rules::read_number(word, 0, UINT64_MAX);
    } catch (const Error& error) {
      throw CLI::ValidationError("--seed", error.what());
    }
  };
  command.add_option_function<std::string>("--seed", set_seed, "Decides the rules' chances")
      ->type_name("N");
}

std::vector<fabric::FaultRule> RuleSources::read() const {
  std::vector<fabric::FaultRule> all;
  as_usage([&] {
    for (const std::string& path : files) {
      std::ranges::copy(rules::read_file(path, seed), std::back_inserter(all));
    }
    for (const std::string& text : texts) {
      all.push_back(rules::parse_rule(text, seed.value_or(rules::kDefaultSeed)));
    }
  });
  return all;
}

}  // namespace verbatim::cli
