#include "driver/verb_call.h"

#include <cstdarg>
#include <cstdio>

#include "driver/driver.h"
#include "driver/process.h"

namespace verbatim::driver {

void VerbCall::admit() {
  // Listing devices needs no attachment, so only a run that has rules or a log pays for one.
  const bool attaches = verb_.bit() == Verb("open_device").bit() ||
                        (verb_.bit() == Verb("get_device_list").bit() && sessions().any());
  driver_ = attaches && placement() != nullptr ? acquire_driver() : current_driver();
  if (!driver_) return;
  nic::HostMemory& memory = driver_->memory();
  const fabric::Process& self = memory.processes[driver_->self()];
  require(!self.device_dead || verb_.releases() || verb_.bit() == Verb("get_device_list").bit(),
          "a fault rule has killed the device", EIO);
  const auto firing = memory.faults.decide([&](const fabric::FaultRule& rule) {
    return (rule.verbs & verb_.bit()) != 0 && rule.applies_to(self.identity);
  });
  if (!firing) return;
  rule_ = firing->rule;
  fail(firing->code, "a fault rule fired");
}

void VerbCall::explain(int error, const char* cause) const {
  if (!driver_) return;
  driver_->memory().record(
      driver_->self(), nic::Refusal{fabric::to_name(verb_.name()), error,
                                    fabric::to_text<nic::Refusal::kMaxCauseLength>(cause), rule_});
}

void explain_unsupported(std::string_view function) {
  if (const std::shared_ptr<Driver> driver = current_driver()) {
    const fabric::Name verb = fabric::to_name(function.substr(function.find("v_") + 2));
    explain_refusal(*driver, verb.data(), EOPNOTSUPP, "the device does not have this verb");
  }
}

[[gnu::cold]] void explain_refusal(const Driver& driver, const char* verb, int error,
                                   const char* format, ...) {
  // A forked child has none of its parent's shared memory.
  if (driver.inherited() || !driver.memory().processes[driver.self()].logged) return;
  nic::Refusal refusal{fabric::to_name(verb), error};
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(refusal.cause.data(), refusal.cause.size(), format, arguments);
  va_end(arguments);
  driver.memory().record(driver.self(), refusal);
}

}  // namespace verbatim::driver
