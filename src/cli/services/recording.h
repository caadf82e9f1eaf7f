#pragma once

#include "cli/command.h"
#include "cli/services/stream_service.h"

/// A fabric's profiles share one recorder, which writes the events of each one's trace.
namespace verbatim::cli {

inline constexpr const char* kRecorderCommand = "recorder";
void add_recorder_command(CommandLine& line);

/// One trace, while its command runs.
class Recording {
 public:
  /// Once this returns, programs that open the device are recorded.
  Recording(const fabric::Location& location, const std::string& path, const std::string& command);

  /// Adds the stacks, with their source lines, so that the trace needs the program no longer.
  /// Returns whether every process could be recorded.
  bool finish();

 private:
  /// First, so that a refusal leaves an earlier trace alone.
  StreamClient client_;
  os::Fd file_;
};

}  // namespace verbatim::cli
