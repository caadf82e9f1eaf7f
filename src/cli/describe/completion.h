#pragma once

#include "cli/command.h"

namespace verbatim::cli {

void print_bash_completion(const CLI::App& top);

}  // namespace verbatim::cli
