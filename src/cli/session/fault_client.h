#pragma once

#include <string>
#include <vector>

#include "fabric/connection.h"
#include "nic/contexts/host_memory.h"

namespace verbatim::cli {

/// A rule on a running fabric, and what it has done so far.
struct RuleStatus {
  fabric::RuleId id;
  fabric::FaultRule rule;
  uint64_t matched;
  uint64_t fired;
};

/// A command's hold on a running fabric's rules. Its shared memory outlives even the broker.
class FaultClient {
 public:
  explicit FaultClient(fabric::Connection& broker);

  nic::HostMemory& memory() const { return *memory_.as<nic::HostMemory>(); }

  /// Adds all of them or none, and returns when they have reached the QPs.
  std::vector<fabric::RuleId> add(const std::vector<fabric::FaultRule>& rules);
  void remove(fabric::RuleId id);
  /// Oldest first.
  std::vector<RuleStatus> list() const;

 private:
  fabric::Connection& broker_;
  os::Mapping memory_;
};

/// Says so on standard error, and returns true, if the rule has never fired.
bool report_if_unfired(const RuleStatus& status);

}  // namespace verbatim::cli
