#pragma once

#include "cli/command.h"

namespace verbatim::cli {

void print_man_page(const CLI::App& top);

}  // namespace verbatim::cli
