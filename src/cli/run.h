#pragma once

#include <optional>
#include <string>

#include "fabric/subnet.h"

namespace verbatim::cli {

/// The exit statuses that are ours rather than the command's, as env(1) has them.
inline constexpr int kUsageError = 2;
inline constexpr int kOwnFailure = 125;
inline constexpr int kCannotExecute = 126;
inline constexpr int kNotFound = 127;

struct RunOptions {
  std::string fabric = "default";
  std::string host = "host";
  /// Left out, these follow a fabric or host that is running already.
  std::optional<LinkLayer> link;
  std::optional<fabric::AtomicLevel> atomics;
  std::string memory = "auto";
};

/// Joins the fabric and becomes `command`, which ends in a null pointer. So signals, streams and
/// the exit status need no passing on. Returns an exit status if the command cannot be started.
int run(const RunOptions& options, char** command);

}  // namespace verbatim::cli
