#pragma once

#include "cli/session/capture.h"
#include "cli/session/fault_client.h"
#include "cli/session/rule_sources.h"
#include "report/log_follower.h"

namespace verbatim::cli {

/// The options of `run` that last for as long as its command does.
struct SessionOptions {
  RuleSources sources;
  std::vector<fabric::FaultRule> rules;
  bool require_faults = false;
  bool require_traffic = false;
  bool log = false;
  std::string log_file;
  std::string capture_file;

  void add_to(CLI::App& command);
  /// Call this once the command line has been parsed.
  void finish_parsing();
  bool logs() const { return log || !log_file.empty(); }
  bool need_session() const {
    return !rules.empty() || logs() || require_traffic || !capture_file.empty();
  }
};

/// A run's fault rules, log, capture and account. They apply to whatever this process starts from
/// now on.
class Session {
 public:
  Session(fabric::Connection& broker, fabric::HostId host, const SessionOptions& options);

  /// Call this once nothing can refuse the run.
  void begin();
  /// Writes the lines that the log has gained.
  void follow();
  /// Whether a message has left or reached one of the run's QPs. If not, it says so.
  bool confirm_traffic();
  /// Ends the log, the capture and the rules, and reports those that never fired. Returns whether
  /// all did.
  bool finish();

 private:
  void write(const std::string& line) const;

  fabric::Connection& broker_;
  fabric::SessionId id_;
  FaultClient faults_;
  os::Fd log_file_;
  std::optional<report::LogFollower> log_;
  std::optional<Capture> capture_;
};

}  // namespace verbatim::cli
