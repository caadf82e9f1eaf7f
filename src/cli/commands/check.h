#pragma once

#include "cli/command.h"

namespace verbatim::cli {

/// `verbatim check`: `run` on the least forgiving NIC, with a report of what the command relies on.
void add_check_command(CommandLine& line);

}  // namespace verbatim::cli
