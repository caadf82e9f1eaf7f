#pragma once

#include "check/finding.h"
#include "cli/command.h"
#include "cli/services/stream_service.h"

/// A fabric's checks share one analyser.
namespace verbatim::cli {

inline constexpr const char* kAnalyserCommand = "analyser";
void add_analyser_command(CommandLine& line);

/// One check's connection to the analyser.
class Analysis {
 public:
  using Deliver = std::function<void(const check::Finding&)>;

  /// Once this returns, programs that open the device are analysed. Findings are delivered for
  /// those that this process starts.
  Analysis(const fabric::Location& location, Deliver deliver);

  /// Delivers the findings that have come.
  void follow();
  /// Delivers the rest. Returns whether the analyser saw all that happened.
  bool finish();

 private:
  void take(const ServiceMessage& message);

  StreamClient client_;
  Deliver deliver_;
  bool complete_ = false;
};

}  // namespace verbatim::cli
