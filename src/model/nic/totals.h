#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "model/nic/work.h"

namespace verbatim::model {

/// What can limit a rate. The first four are the caches' misses, in the order of ContextType.
enum class Resource : uint8_t {
  kQpcMisses,
  kCqcMisses,
  kMptMisses,
  kMttMisses,
  kPipeline,
  kPcieToHost,
  kPcieToNic,
  kPcieReads,
  kLinkOut,
  kLinkIn,
  kAtomicLock,  ///< The busiest one.
  kOneQp,       ///< The busiest one, which starts its requests one at a time.
  kClears,      ///< The busiest thread's waits for them.
  kProcessor,   ///< The busiest thread's own work.
  kLatency,     ///< Nothing is full: too few requests are outstanding. It has no utilisation.
};
inline constexpr size_t kResources = raw(Resource::kLatency);

/// Picoseconds summed over requests that wait side by side, which can outgrow an integer.
using Waits = double;

struct CacheTotals {
  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t merges = 0;
  uint64_t write_backs = 0;
  uint64_t stale_reads = 0;
  /// Summed over requests, so compare it with Totals::latency.
  Waits stall = 0;
  /// What the misses took of the pipeline's own time.
  Picoseconds pipeline = 0;
  /// Whether it has ever run out of room. If not, a larger one would have done just the same.
  bool was_full = false;

  uint64_t lookups() const { return hits + misses + merges; }
};

struct AdapterTotals {
  /// The requests that it issued and has finished, and their payload.
  uint64_t requests = 0;
  uint64_t bytes = 0;
  uint64_t doorbells = 0;
  uint64_t wqe_fetches = 0;
  uint64_t wqe_refetches = 0;
  uint64_t clears = 0;
  std::array<CacheTotals, kContextTypes> caches{};
  /// From 0 to 1, by Resource.
  std::array<double, kResources> utilisation{};

  /// Keeps the highest that is noted for each resource.
  void note(Resource resource, double share);
};

struct Bottleneck {
  Resource resource;
  AdapterId adapter;
  double utilisation;
};

struct Totals {
  Picoseconds elapsed = 0;
  /// From post to completion, summed over requests.
  Waits latency = 0;
  std::vector<AdapterTotals> adapters;

  uint64_t requests() const;
  /// One type of cache, summed over the adapters.
  CacheTotals cache(ContextType type) const;
  bool filled_a_cache() const;
  Bottleneck bottleneck() const;
};

/// Such as "qpc".
std::string_view name_of(ContextType type);
/// Such as "pcie_to_host".
std::string_view name_of(Resource resource);
/// A phrase that can follow "limited by".
std::string_view describe(Resource resource);

}  // namespace verbatim::model
