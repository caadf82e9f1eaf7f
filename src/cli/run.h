#pragma once

#include "cli/command.h"

namespace verbatim::cli {

/// `verbatim run`: joins a fabric and becomes the command, so signals, streams and the exit status
/// need no passing on. Only an option that has something to report makes it stay as the parent.
void add_run_command(CommandLine& line);

}  // namespace verbatim::cli
