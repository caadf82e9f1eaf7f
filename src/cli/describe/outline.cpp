#include "cli/describe/outline.h"

#include <fmt/format.h>

namespace verbatim::cli {

std::vector<const CLI::App*> subcommands_of(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App* one) { return !one->get_group().empty(); });
}

std::vector<const CLI::Option*> options_of(const CLI::App& app) {
  return app.get_options([](const CLI::Option* one) { return !one->get_group().empty(); });
}

std::vector<NamedCommand> all_commands(const CLI::App& top) {
  std::vector<NamedCommand> commands{{top.get_name(), &top}};
  for (size_t at = 0; at < commands.size(); ++at) {
    auto place = static_cast<ptrdiff_t>(at);
    for (const CLI::App* app : subcommands_of(*commands[at].app)) {
      NamedCommand child{commands[at].path + " " + app->get_name(), app};
      commands.insert(commands.begin() + ++place, std::move(child));
    }
  }
  return commands;
}

/// CLI11 shows these only in the type's name, as in "TEXT:{ib,roce}".
std::vector<std::string> choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t open = type.find('{');
  if (open == std::string::npos) return {};
  return CLI::detail::split(type.substr(open + 1, type.find('}') - open - 1), ',');
}

std::string value_of(const CLI::Option& option) {
  if (option.get_items_expected_max() == 0) return "";
  if (const auto choices = choices_of(option); !choices.empty()) {
    return fmt::to_string(fmt::join(choices, "|"));
  }
  const std::string type = option.get_type_name();
  return type.substr(0, type.find(':'));
}

std::vector<std::string> names_of(const CLI::Option& option) {
  std::vector<std::string> names;
  for (const std::string& name : option.get_snames()) names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
  return names;
}

}  // namespace verbatim::cli
