#pragma once

#include <istream>
#include <vector>

#include "check/finding.h"
#include "report/frame.h"

namespace verbatim::report {

/// Findings that the user does not want to hear of. Each line of a file is one of
///
///     RULE
///     RULE function:PATTERN
///     RULE library:PATTERN
///
/// RULE may be `*`, and a pattern is a shell's. Comments start with `#`.
class Suppressions {
 public:
  /// Adds a file's lines, or throws an error that has `name` and the line's number.
  void read(std::istream& text, const std::string& name);

  /// `frames` are those of all the finding's stacks.
  bool cover(check::Rule rule, std::span<const Frame> frames) const;

 private:
  struct Line {
    std::optional<check::Rule> rule;
    /// At most one of these is set.
    std::string function;
    std::string library;

    bool matches(const Frame& frame) const;
  };

  static Line parse(std::string_view text);

  std::vector<Line> lines_;
};

}  // namespace verbatim::report
