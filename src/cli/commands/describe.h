#pragma once

#include "cli/command.h"

namespace verbatim::cli {

/// The hidden command by which the build makes the man page and bash's completion. Both come from
/// the parser's own definitions.
void add_describe_command(CommandLine& line);

}  // namespace verbatim::cli
