#pragma once

#include <optional>
#include <vector>

#include "rules/syntax.h"

namespace verbatim::rules {

/// Reads the TOML of a file of rules. `seed` takes the place of the file's own.
/// Throws EINVAL with "NAME:LINE: " and the cause.
std::vector<fabric::FaultRule> parse_file(std::string_view toml, std::string_view name,
                                          std::optional<uint64_t> seed);

/// The same for a path, which may name a pipe.
std::vector<fabric::FaultRule> read_file(const std::string& path, std::optional<uint64_t> seed);

}  // namespace verbatim::rules
