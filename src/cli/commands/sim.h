#pragma once

#include "cli/command.h"

namespace verbatim::cli {

inline constexpr const char* kSimCommand = "sim";

/// `verbatim sim`: runs the timing model on a described workload.
void add_sim_command(CommandLine& line);

}  // namespace verbatim::cli
