#pragma once

#include "model/nic/totals.h"
#include "model/replay/scenario.h"
#include "model/replay/tally.h"
#include "recording/file.h"

namespace verbatim::model::replay {

/// What came of one replay.
struct Replay {
  Totals totals;
  host::Sharing sharing;
  uint64_t requests = 0;
  uint64_t bytes = 0;
  uint64_t doorbells = 0;
  uint64_t deregistrations = 0;
  /// Of the requests, those whose other end was not recorded.
  uint64_t to_unrecorded = 0;
  uint64_t from_unrecorded = 0;
  /// Whether any thread had to wait for a cache line.
  bool stalled = false;
  /// The NIC's time, unless a thread had more work than that.
  Picoseconds duration = 0;
  /// By AdapterId. Zero stands for the peers that were not recorded.
  std::vector<trace::Pid> users;

  Bottleneck bottleneck() const {
    return duration > totals.elapsed ? Bottleneck{Resource::kProcessor, {}, 1}
                                     : totals.bottleneck();
  }
};

using EventSource = os::FunctionRef<void(recording::Consumer)>;

/// Takes the requests that the processes of `run` issued or served through the NIC's model, and
/// their memory through the host's. `tally`, which may be null, is told of every step.
Replay play(EventSource events, uint32_t run, const Scenario& scenario, Tally* tally);

}  // namespace verbatim::model::replay
