#pragma once

#include "cli/command.h"

namespace verbatim::cli {

/// `verbatim fabric fault add|list|remove`.
void add_fault_commands(CommandLine& line, CLI::App& fabric_command);

}  // namespace verbatim::cli
