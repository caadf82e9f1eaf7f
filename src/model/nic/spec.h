#pragma once

#include <array>
#include <string>

#include "model/nic/parameters.h"
#include "model/nic/work.h"

namespace verbatim::model {

enum class MissPolicy : uint8_t {
  kBlocking,     ///< A cache answers nothing while it has a miss.
  kNonBlocking,  ///< Hits pass misses, but each miss makes its own fetch.
  kGcCache,      ///< Misses on one context also share a fetch.
};

enum class ClearProtocol : uint8_t {
  kHeld,   ///< The device's own: waits for fetches, and holds the context until it is written.
  kPlain,  ///< Drops the entry if it hits, and no more.
};

struct PcieSpec {
  double gbps, read_ns, write_ns;
  uint32_t reads, max_payload, max_read;
};

struct CacheSpec {
  uint32_t sets;
  uint32_t ways;
  uint32_t entry_bytes;
  uint32_t miss_slots;
  double fill_ns;
  double miss_ns;

  uint32_t entries() const { return sets * ways; }
};

/// A NIC, as its file describes it. spec.cpp says what each member means.
struct NicSpec {
  static constexpr uint32_t kMaxMtu = 4096;

  std::string name;
  std::string description;

  struct {
    double gbps, latency_ns;
    uint32_t mtu, header_bytes;
  } link;
  PcieSpec pcie;
  struct {
    double turn_ns, issue_ns, serve_ns, response_ns, ack_ns, qp_ns;
  } pipeline;
  struct {
    uint32_t per_turn, slots;
    double refetch_ns;
  } wqe;
  struct {
    uint32_t locks;
    double hold_ns, step_ns;
  } atomics;
  struct {
    ClearProtocol protocol;
    double pipeline_ns, update_ns;
  } clear;
  MissPolicy policy;
  /// By ContextType.
  std::array<CacheSpec, kContextTypes> caches;

  /// Throws if the members, each of which is valid, are not so together.
  void check() const;

  /// An MTT entry is a line of translations, of 8 bytes each.
  uint32_t pages_per_mtt_entry() const { return caches[raw(ContextType::kMtt)].entry_bytes / 8; }
};

/// Every key of a NIC file. They refer to `nic`.
Parameters parameters_of(NicSpec& nic);

}  // namespace verbatim::model
