#pragma once

#include <memory>

#include "fabric/fault_table.h"
#include "ib/names.h"

namespace verbatim::driver {

class Driver;

/// One call of a control verb, as fault rules and the log see it.
class VerbCall {
 public:
  explicit VerbCall(Verb verb) : verb_(verb) {}

  /// Throws if a rule fails the call, or the device is dead.
  void admit();
  void explain(int error, const char* cause) const;

 private:
  Verb verb_;
  /// Null while the process has no device open.
  std::shared_ptr<Driver> driver_;
  fabric::RuleId rule_{};
};

/// For a verb that the device does not have, by its whole name.
void explain_unsupported(std::string_view function);

/// Logs why a verb on the data path was refused. It allocates nothing.
[[gnu::format(printf, 4, 5)]] void explain_refusal(const Driver& driver, const char* verb,
                                                   int error, const char* format, ...);

}  // namespace verbatim::driver
