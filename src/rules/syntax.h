#pragma once

#include <string_view>

#include "fabric/fault_rule.h"

/// Fault rules as people write them. docs/faults.md has the syntax.
namespace verbatim::rules {

inline constexpr uint64_t kDefaultSeed = 1;

/// Reads "KIND key=value...". Throws EINVAL with the cause and the valid choices.
/// The rule's text becomes its words with single spaces. With the seed, that decides its chances.
fabric::FaultRule parse_rule(std::string_view text, uint64_t seed = kDefaultSeed);

}  // namespace verbatim::rules
