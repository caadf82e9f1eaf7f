#pragma once

#include <vector>

#include "model/host/processor.h"
#include "trace/cpu_events.h"

/// What the model of host coherence found.
namespace verbatim::model::host {

using Operation = trace::Accessed::Type;
inline constexpr std::array kOperationNames{"load", "store", "atomic"};

/// Each thread has a core of its own, and no thread has this number.
inline constexpr trace::ThreadId kNic{};

/// Bit n is byte n of a line.
using ByteMask = uint64_t;

/// Accesses that had to wait because somebody else had used their line.
struct Bounces {
  uint64_t all = 0;
  uint64_t falsely = 0;  ///< Those for which the two had no byte in common.
  uint64_t stall_ns = 0;
  uint64_t false_stall_ns = 0;

  Bounces& operator+=(const Bounces& more);
  /// Where a line also carries a message, at most every other bounce can be a false one.
  bool is_false_sharing() const { return falsely > 0 && falsely * 4 >= all; }
};

/// One core or the NIC, doing one thing from one place in the program.
struct Party {
  trace::ThreadId agent;
  trace::StackId site;  ///< For the NIC, where the request was posted.
  Operation operation;
  ByteMask bytes = 0;
  uint64_t accesses = 0;
  Bounces suffered;
  Bounces caused;  ///< By its writes.
};

struct ContendedLine {
  trace::Pid process;
  uint64_t address;
  Bounces bounces;
  std::array<uint64_t, kSources> sources{};  ///< Of the bounces.
  /// Those seen since the line first bounced. The most involved come first.
  std::vector<Party> parties;

  bool involves_nic() const;
  /// The core's access that has most to do with the false bounces, or null if there are none.
  /// Its bytes are the ones to move.
  const Party* culprit() const;
};

/// The bounces of all lines, by the place in the program that suffered or caused them.
struct ContendedSite {
  trace::StackId site;
  bool by_nic;
  Operation operation;
  Bounces suffered;
  Bounces caused;
};

/// Stands for `period` accesses like it.
struct Sample {
  uint64_t time_ns;
  uint64_t address;
  uint64_t period;
  trace::StackId site;
  trace::Pid process;
  trace::ThreadId agent;
  Operation operation;
  Source source;
};

struct Sharing {
  Processor processor = kIntel;
  /// Accesses by source. One that spans lines counts once for each.
  std::array<uint64_t, kSources> cores{};
  std::array<uint64_t, kSources> nic{};
  Bounces bounces;
  /// The worst first: by the time lost to false sharing, and then by all time lost.
  std::vector<ContendedLine> lines;
  std::vector<ContendedSite> sites;
  std::vector<Sample> samples;  ///< In order of time.
};

}  // namespace verbatim::model::host
