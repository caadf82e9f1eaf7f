#pragma once

#include <bitset>

#include "model/host/processor.h"
#include "model/nic/spec.h"

namespace verbatim::model::replay {

/// A change to the program that a replay can make for it.
enum class Remedy : uint8_t {
  kShareQps,
  kShareCqs,
  kMergeRegions,
  kHugePages,
  kKeepRegistrations,
  kSpreadAtomics,
  kPadLines,
  kBatchPosts,
};
inline constexpr size_t kRemedies = raw(Remedy::kBatchPosts) + 1;

/// How far the remedies go.
inline constexpr uint32_t kSharedQps = 16;
inline constexpr uint32_t kAtomicShards = 64;
inline constexpr uint32_t kBatchSize = 16;
inline constexpr uint8_t kHugePageShift = 21;

/// Who has a modelled adapter to itself.
enum class Adapters : uint8_t { kPerProcess, kPerHost };

/// The machines on which a trace is replayed, and what is changed in it.
struct Scenario {
  NicSpec nic;
  host::Processor processor;
  Adapters adapters;
  std::bitset<kRemedies> remedies;
  /// The host's caches are slow to model, and change the time only by stalling a thread.
  bool follows_lines = true;

  bool has(Remedy remedy) const { return remedies[raw(remedy)]; }
};

}  // namespace verbatim::model::replay
