#pragma once

#include "report/report.h"

namespace verbatim::report {

inline const char* level_of(check::Severity severity) {
  return severity == check::Severity::kError ? "error" : "note";
}

/// Text comes in parts, so that a program that hangs has already been reported.
std::string as_text(const Entry& entry);
/// Empty if nothing was found.
std::string text_summary(const Report& report);

std::string as_json(const Report& report);
/// SARIF 2.1.0. Files under the folder `root` are named relative to it, as code hosts want.
std::string as_sarif(const Report& report, const std::string& version, const std::string& root);

}  // namespace verbatim::report
