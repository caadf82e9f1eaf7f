#pragma once

#include "check/finding.h"

/// Findings on their way from the analyser to a command of the same build.
namespace verbatim::report {

std::vector<uint8_t> pack(const check::Finding& finding);
check::Finding unpack(std::span<const uint8_t> bytes);

}  // namespace verbatim::report
