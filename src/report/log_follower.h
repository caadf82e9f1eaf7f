#pragma once

#include "report/explanation.h"

namespace verbatim::report {

/// Follows the journal from now on, and writes one session's entries as lines.
class LogFollower {
 public:
  using Write = std::function<void(const std::string& line)>;

  LogFollower(const nic::Journal& journal, fabric::SessionId session, RuleText rules, Write write);

  /// Writes what is new. An entry that its writer has not finished waits for a later call.
  void follow();
  /// Writes all that is left.
  void finish();

 private:
  void read(bool patient);
  void show(std::string line);
  void close_repeats();

  const nic::Journal& journal_;
  fabric::SessionId session_;
  RuleText rules_;
  Write write_;
  uint64_t position_;
  os::Time give_up_at_ = os::kNever;
  /// A line that comes again and again is counted instead, for a second at a time.
  std::string last_line_;
  uint64_t repeats_ = 0;
  uint64_t missed_ = 0;
  os::Time next_tally_{};
};

}  // namespace verbatim::report
