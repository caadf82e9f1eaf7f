#include "cli/commands/describe.h"

#include "cli/describe/completion.h"
#include "cli/describe/man_page.h"

namespace verbatim::cli {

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
