#pragma once

#include "cli/command.h"

namespace verbatim::cli {

inline constexpr const char* kStatusCommand = "status";

/// `verbatim status`: shows what is on a running fabric.
void add_status_command(CommandLine& line);

}  // namespace verbatim::cli
