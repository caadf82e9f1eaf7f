#include "cli/describe/man_page.h"

#include <fmt/format.h>

#include "cli/describe/outline.h"

namespace verbatim::cli {
namespace {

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

}  // namespace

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

}  // namespace verbatim::cli
