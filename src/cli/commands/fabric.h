#pragma once

#include "cli/command.h"

namespace verbatim::cli {

inline constexpr const char* kFabricCommand = "fabric";

/// `verbatim fabric`: starts, ends and changes fabrics.
void add_fabric_command(CommandLine& line);

}  // namespace verbatim::cli
