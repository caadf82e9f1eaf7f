#pragma once

#include "cli/command.h"

namespace verbatim::cli {

inline constexpr const char* kCheckCommand = "check";

/// `verbatim check`: `run` on the least forgiving NIC, with a report of what the command relies on.
void add_check_command(CommandLine& line);

}  // namespace verbatim::cli
