#pragma once

#include <string>
#include <vector>

#include "fabric/location.h"

namespace verbatim::cli {

/// The words that run `command`, which ends in a null pointer, and all its children under the CPU
/// observer. The fabric's stream must exist by then. Throws if this build has no observer.
std::vector<std::string> observed(char** command, const fabric::Location& location);

}  // namespace verbatim::cli
