#pragma once

#include <CLI/CLI.hpp>

#include <functional>
#include <optional>
#include <span>

#include "ib/gid.h"
#include "os/error.h"

namespace verbatim::cli {

/// The exit statuses that are ours rather than the command's, as env(1) has them.
inline constexpr int kUsageError = 2;
/// As ThreadSanitizer has it.
inline constexpr int kErrorsFound = 66;
/// The command succeeded, but something that an option required did not happen.
inline constexpr int kRequirementUnmet = 99;
inline constexpr int kOwnFailure = 125;
inline constexpr int kCannotExecute = 126;
inline constexpr int kNotFound = 127;

/// Each command adds itself to the parser, and sets `action` once it has been chosen.
struct CommandLine {
  CLI::App& app;
  /// All the arguments, and the place of "--". What follows that is not parsed.
  std::span<char*> arguments;
  size_t separator;
  /// Returns the exit status.
  std::function<int()> action;
};

/// The cause, or nothing for a good name.
std::string fault_in_name(const std::string& name);
std::string fault_in_path(const std::string& path);
/// The fabric of the run that this command is inside, or else "default".
std::string default_fabric();

/// Calls `read`, whose Error is then a mistake in the command line.
template <class Read>
auto as_usage(Read read) {
  try {
    return read();
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }
}

template <class Value>
void add_choice(CLI::App& command, const std::string& name, std::optional<Value>& result,
                const std::map<std::string, Value>& choices, const std::string& help) {
  command
      .add_option_function<std::string>(
          name, [&result, choices](const std::string& word) { result = choices.at(word); }, help)
      ->check(CLI::IsMember(choices))
      ->type_name("WORD");
}

/// A subcommand whose first argument names a fabric.
CLI::App& add_on_fabric(CLI::App& parent, const std::string& name, const std::string& help,
                        std::string& fabric);

/// Shows an option's values in the help and to the shell's completion, but checks nothing.
CLI::Validator suggesting(const std::vector<std::string_view>& words);

void add_link_option(CLI::App& command, std::optional<LinkLayer>& link);
void add_nic_option(CLI::App& command, std::string& nic);

}  // namespace verbatim::cli
