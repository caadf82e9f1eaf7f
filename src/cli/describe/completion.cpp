#include "cli/describe/completion.h"

#include <fmt/format.h>

#include "cli/describe/outline.h"

namespace verbatim::cli {
namespace {

/// It walks the words before the cursor, with the tables that are printed in front of it.
constexpr const char* kCompleter = R"sh(
  local path=verbatim option='' word i current=${COMP_WORDS[COMP_CWORD]}
  for ((i = 1; i < COMP_CWORD; ++i)); do
    word=${COMP_WORDS[i]}
    if [[ $option ]]; then
      [[ $word == = ]] || option=''
    elif [[ ${values[$path $word]+known} ]]; then
      option=$word
    elif [[ ${options[$path $word]+known} ]]; then
      path+=" $word"
    elif [[ ${runs_command[$path]-} && ($word == -- || $word != -*) ]]; then
      [[ $word == -- ]] && ((++i))
      if declare -F _command_offset >/dev/null; then
        _command_offset "$i"
      elif ((i == COMP_CWORD)); then
        mapfile -t COMPREPLY < <(compgen -c -- "$current")
      else
        mapfile -t COMPREPLY < <(compgen -f -- "$current")
      fi
      return
    fi
  done

  local runtime=${VERBATIM_RUNTIME_DIR:-/tmp/verbatim-$EUID} choices=${commands[$path]}
  if [[ $option ]]; then
    [[ $current == = ]] && current=''
    choices=${values[$path $option]}
  elif [[ $current == -* || ! $choices ]]; then
    choices=${options[$path]}
  fi
  if [[ $option == --fabric ]]; then
    mapfile -t COMPREPLY < <(cd "$runtime" 2>/dev/null && compgen -d -- "$current")
  elif [[ $choices == *FILE ]]; then
    compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -f -W "${choices%FILE}" -- "$current")
  elif [[ ! $option && ${runs_command[$path]-} && $current == [!-]* ]]; then
    mapfile -t COMPREPLY < <(compgen -c -- "$current")
  else
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
  fi
}
complete -F _verbatim verbatim
)sh";

}  // namespace

void print_bash_completion(const CLI::App& top) {
  fmt::print("# Completion of verbatim's commands, for bash. The build generates this file.\n");
  fmt::print("_verbatim() {{\n  local -A commands options values runs_command\n");
  for (const auto& [path, app] : all_commands(top)) {
    std::vector<std::string> commands;
    std::vector<std::string> options;
    for (const CLI::App* subcommand : subcommands_of(*app)) {
      commands.push_back(subcommand->get_name());
    }
    for (const CLI::Option* option : options_of(*app)) {
      const std::string value = value_of(*option);
      const auto choices = value == "FILE" || value == "DIR" ? std::vector<std::string>{"FILE"}
                                                             : choices_of(*option);
      for (const std::string& name : names_of(*option)) {
        options.push_back(name);
        if (value.empty()) continue;
        fmt::print("  values['{} {}']='{}'\n", path, name, fmt::join(choices, " "));
      }
    }
    fmt::print("  commands['{}']='{}'\n", path, fmt::join(commands, " "));
    fmt::print("  options['{}']='{}'\n", path, fmt::join(options, " "));
    if (app->get_prefix_command()) fmt::print("  runs_command['{}']=yes\n", path);
  }
  fmt::print("{}", kCompleter);
}

}  // namespace verbatim::cli
