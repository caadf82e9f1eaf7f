#pragma once

#include "cli/command.h"

namespace verbatim::cli {

/// `verbatim run`: joins a fabric and becomes the command. So signals, streams and the exit status
/// need no passing on.
void add_run_command(CommandLine& line);

}  // namespace verbatim::cli
