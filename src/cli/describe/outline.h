#pragma once

#include "cli/command.h"

/// The parser's definitions, without the hidden ones.
namespace verbatim::cli {

struct NamedCommand {
  std::string path;  ///< Such as "verbatim fabric up".
  const CLI::App* app;
};

/// Each comes before its subcommands.
std::vector<NamedCommand> all_commands(const CLI::App& top);
std::vector<const CLI::App*> subcommands_of(const CLI::App& app);
std::vector<const CLI::Option*> options_of(const CLI::App& app);

std::vector<std::string> names_of(const CLI::Option& option);
std::vector<std::string> choices_of(const CLI::Option& option);
/// What stands for an option's value, such as "FILE" or "ib|roce". Empty for a flag.
std::string value_of(const CLI::Option& option);

}  // namespace verbatim::cli
