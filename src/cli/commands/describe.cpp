#include "cli/commands/describe.h"

#include <fmt/format.h>

namespace verbatim::cli {
namespace {

struct NamedCommand {
  std::string path;  ///< Such as "verbatim fabric up".
  const CLI::App* app;
};

std::vector<const CLI::App*> subcommands_of(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App* one) { return !one->get_group().empty(); });
}

std::vector<const CLI::Option*> options_of(const CLI::App& app) {
  return app.get_options([](const CLI::Option* one) { return !one->get_group().empty(); });
}

/// Each comes before its subcommands.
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

/// What stands for an option's value, such as "FILE" or "ib|roce". Empty for a flag.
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

std::string roff(const std::string& text) {
  static const std::map<char, std::string> kEscapes{{'\\', "\\e"},  {'-', "\\-"},   {'\'', "\\(aq"},
                                                    {'`', "\\(ga"}, {'"', "\\(dq"}, {'\n', " "}};
  std::string escaped = "\\&";
  for (const char c : text) escaped += kEscapes.contains(c) ? kEscapes.at(c) : std::string(1, c);
  return escaped;
}

std::string sentence(const std::string& text) {
  return roff(text.ends_with('.') ? text : text + ".");
}

std::string synopsis_of(const NamedCommand& command) {
  std::string text = command.path;
  std::string arguments;
  bool has_options = false;
  for (const CLI::Option* option : options_of(*command.app)) {
    has_options |= option->nonpositional() && option != command.app->get_help_ptr();
    if (option->nonpositional()) continue;
    const std::string name = option->get_name() + (option->get_expected_max() > 1 ? "..." : "");
    arguments += option->get_required() ? " " + name : " [" + name + "]";
  }
  if (has_options) text += " [OPTIONS]";
  return text + arguments + (command.app->get_prefix_command() ? " -- CMD [ARG...]" : "");
}

void print_man_option(const CLI::Option& option) {
  const bool named = option.nonpositional();
  const std::string names = fmt::to_string(fmt::join(names_of(option), ", "));
  fmt::print(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(named ? names : option.get_name()),
             roff(named ? value_of(option) : ""), sentence(option.get_description()));
  if (const std::string usual = option.get_default_str(); !usual.empty()) {
    fmt::print("The default is \\fB{}\\fR.\n", roff(usual));
  }
}

constexpr const char* kManStart = R"(.TH VERBATIM 1 "" "Verbatim )" VERBATIM_VERSION R"("
.SH NAME
verbatim \- an RDMA NIC in software
.SH SYNOPSIS
.nf
)";

constexpr const char* kManMiddle = R"(.fi
.SH DESCRIPTION
Runs unmodified libibverbs, librdmacm and libibumad programs with an RDMA device,
.BR vbt0 .
It needs no hardware, root, kernel module or daemon.
Each command takes
.BR \-\-help ,
and
.B verbatim \-\-version
prints the version.
.SH COMMANDS
)";

constexpr const char* kManEnd = R"(.SH ENVIRONMENT
.TP
.B VERBATIM_RUNTIME_DIR
Where fabrics keep their folders, instead of
.IR /tmp/verbatim\-UID .
.SH EXIT STATUS
That of CMD, unless a line that begins with
.B verbatim:
explains one of these.
.TP
.B {}
The command line is wrong.
.TP
.B {}
.B check
found an error.
.TP
.B {}
CMD succeeded, but something that an option required did not happen.
.TP
.B {}
Verbatim could not do what was asked.
.TP
.B {}
CMD cannot be executed.
.TP
.B {}
CMD was not found.
.SH EXAMPLES
.nf
verbatim run \-\- ib_write_bw &
verbatim run \-\- ib_write_bw 127.0.0.1
verbatim profile \-o cx5 \-\- ./program
verbatim profile \-o cx3 \-\-nic cx3 \-\-replay cx5/trace
.fi
.SH SEE ALSO
.BR ibv_devinfo (1),
.BR rdma_cm (7).
The full manual is in
.I share/doc/verbatim
under the installation's prefix.
)";

void print_man_page(const CLI::App& top) {
  std::vector<NamedCommand> commands = all_commands(top);
  std::erase_if(commands,
                [](const NamedCommand& one) { return !subcommands_of(*one.app).empty(); });
  fmt::print(kManStart);
  for (const NamedCommand& command : commands) fmt::print("{}\n", roff(synopsis_of(command)));
  fmt::print(kManMiddle);
  for (const NamedCommand& command : commands) {
    fmt::print(".SS \"{}\"\n{}\n", roff(command.path), sentence(command.app->get_description()));
    for (const CLI::Option* option : options_of(*command.app)) {
      if (option != command.app->get_help_ptr()) print_man_option(*option);
    }
  }
  fmt::print(kManEnd, kUsageError, kErrorsFound, kRequirementUnmet, kOwnFailure, kCannotExecute,
             kNotFound);
}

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
  elif [[ $choices == FILE ]]; then
    compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -f -- "$current")
  elif [[ ! $option && ${runs_command[$path]-} && $current == [!-]* ]]; then
    mapfile -t COMPREPLY < <(compgen -c -- "$current")
  else
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
  fi
}
complete -F _verbatim verbatim
)sh";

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

}  // namespace

void add_describe_command(CommandLine& line) {
  CLI::App& command = *line.app.add_subcommand("describe")->group("");
  command.require_subcommand(1);
  for (const auto& [name, print] :
       {std::pair("man", &print_man_page), std::pair("bash", &print_bash_completion)}) {
    command.add_subcommand(name)->callback([&line, print = print] {
      line.action = [&line, print] {
        print(line.app);
        return EXIT_SUCCESS;
      };
    });
  }
}

}  // namespace verbatim::cli
