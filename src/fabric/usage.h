#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <numeric>

#include "ib/names.h"

namespace verbatim::fabric {

/// What one process, or several, have done with the device. None of it is counted on the way of a
/// request that succeeds.
template <class Count>
struct BasicUsage {
  using ByStatus = std::array<Count, kStatusNames.size()>;

  /// Requests that have left their QPs, and their payload in either direction.
  Count messages;
  Count bytes;
  /// How often a QP has executed its first message.
  Count qps_reached;

  ByStatus send_errors;
  ByStatus receive_errors;
  /// UD and UC messages that it sent and nobody got.
  Count dropped;
  Count cq_overruns;

  Count lookups;
  Count clears;
};

/// In shared memory. Those who count elsewhere, for speed, move their counts here in the end.
using UsageCounters = BasicUsage<std::atomic<uint64_t>>;

struct Usage : BasicUsage<uint64_t> {
  Usage() : BasicUsage{} {}

  uint64_t misses = 0;
  uint64_t merges = 0;
  uint64_t evictions = 0;

  Usage& operator+=(const Usage& other) {
    misses += other.misses;
    merges += other.merges;
    evictions += other.evictions;
    return add(other);
  }

  template <class Count>
  Usage& add(const BasicUsage<Count>& other) {
    messages += other.messages;
    bytes += other.bytes;
    qps_reached += other.qps_reached;
    for (size_t status = 0; status < send_errors.size(); ++status) {
      send_errors[status] += other.send_errors[status];
      receive_errors[status] += other.receive_errors[status];
    }
    dropped += other.dropped;
    cq_overruns += other.cq_overruns;
    lookups += other.lookups;
    clears += other.clears;
    return *this;
  }

  static uint64_t total(const ByStatus& counts) {
    return std::accumulate(counts.begin(), counts.end(), uint64_t{0});
  }
  bool has_traffic() const { return messages + qps_reached > 0; }
  /// A miss is counted as it begins, and its lookup only at the end.
  uint64_t hits() const { return lookups - std::min(lookups, misses + merges); }
};

}  // namespace verbatim::fabric
