#pragma once

#include <deque>
#include <future>

#include "cli/output_file.h"
#include "fabric/connection.h"
#include "nic/contexts/host_memory.h"

namespace verbatim::cli {

/// Writes the packets of a session to a file, in a thread of its own. No other process touches the
/// file, so what goes wrong with it stays here.
class Capture {
 public:
  /// The connection must have opened its session.
  Capture(fabric::Connection& broker, nic::HostMemory& memory, fabric::HostId host,
          std::string path);
  Capture(const Capture&) = delete;
  /// Takes what has been sent so far, ends the file, and says what it lacks.
  ~Capture();

  /// Replaces what the file held.
  void begin();

 private:
  void collect();
  bool repeats_sent_mad(fabric::Sighting::Kind kind, std::span<const std::byte> packet);
  bool append(const std::string& block);

  std::string host_name_;
  LinkLayer link_;
  OutputFile file_;
  os::Fd socket_;
  const fabric::Captures::Slot* slot_;
  off_t whole_bytes_ = 0;
  int error_ = 0;
  uint64_t unwritten_ = 0;
  std::deque<size_t> sent_mads_;
  std::future<void> collector_;
};

}  // namespace verbatim::cli
