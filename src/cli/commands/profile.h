#pragma once

#include "cli/command.h"

namespace verbatim::cli {

inline constexpr const char* kProfileCommand = "profile";

/// `verbatim profile`: records a command, or takes a saved trace, and replays it on a modelled NIC.
void add_profile_command(CommandLine& line);

}  // namespace verbatim::cli
