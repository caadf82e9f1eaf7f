#pragma once

#include <array>
#include <map>
#include <string_view>
#include <vector>

#include "ib/numbers.h"
#include "model/host/sharing.h"
#include "trace/source.h"

/// What the replay of a trace yields, as plain data. Every figure is modelled, and times are
/// simulated nanoseconds. Each list has its costliest row first, and is cut to kMaxRows.
namespace verbatim::model {

struct Profile {
  static constexpr size_t kMaxRows = 50;

  /// Names the places of each `ByContext`.
  static constexpr std::array<std::string_view, 4> kContexts{"QPC", "CQC", "MPT", "MTT"};
  template <class Value>
  using ByContext = std::array<Value, kContexts.size()>;

  /// Where the program was, for frames(). Zero if that is not known.
  using Site = trace::StackId;

  struct Lookups {
    uint64_t hits = 0;
    uint64_t misses = 0;  ///< Each made a fetch.
    uint64_t merges = 0;  ///< Each joined another's fetch.
    double stall_ns = 0;  ///< Summed over requests, which wait side by side.

    uint64_t total() const { return hits + misses + merges; }
    double miss_ratio() const {
      return total() > 0 ? double(misses + merges) / double(total()) : 0;
    }
  };

  struct Qp {
    QpNumber number;
    trace::Pid process;  ///< Zero for a peer that was not recorded.
    Site created;
    uint64_t requests;  ///< That it issued or served.
    Lookups lookups;    ///< Of every type, on its own adapter.
  };

  struct Region {
    RKey key;
    trace::Pid process;  ///< Zero for a peer that was not recorded, as is `bytes`.
    Site registered;
    uint64_t bytes;
    uint64_t page_bytes;
    Lookups lookups;  ///< MPT and MTT.
  };

  struct CallSite {
    Site site;
    uint64_t requests;
    uint64_t bytes;
    Lookups lookups;  ///< Of every type, at both ends.
  };

  /// The same trace on a NIC whose caches are all `scale` times as large. Smallest first.
  struct CacheSize {
    double scale;
    ByContext<uint64_t> entries;
    ByContext<double> miss_ratio;  ///< Misses and merges, of all lookups.
    double mops;
  };

  /// One of the timeline's equal steps.
  struct Interval {
    uint64_t requests = 0;
    uint64_t clears = 0;
    ByContext<Lookups> lookups;
  };

  /// The Clears that one call made, between the first request and the last.
  struct Clears {
    Site site;
    uint64_t count;
  };

  /// A word that the NIC's atomic unit served.
  struct Atomic {
    trace::Pid process;
    uint64_t address;
    Site site;  ///< That posted most of them.
    uint64_t operations;
    double wait_ns;  ///< For its lock.
  };

  /// A registered region that lies in a module's data or bss.
  struct Variables {
    trace::Pid process;
    uint64_t address;
    std::string module;
    uint64_t offset;  ///< `address` as the module's symbols count it.
  };

  struct Advice {
    /// A stable name for scripts, such as "share-qps".
    std::string name;
    /// Sentences: what the program does, and what was changed for the second replay.
    std::string problem;
    std::string remedy;
    /// The line to change, and the line that pays, which may be zero.
    Site site;
    Site suffers;
    /// How many times as fast the trace ran with the change.
    double gain = 1;
    /// Whether that shows only once the advice before it has been followed, and is on top of it.
    bool after_others;
  };

  std::string command;
  std::string nic;
  /// Without this `sharing` is empty.
  bool cpu_observed = false;
  /// Sentences on what the trace lacks.
  std::vector<std::string> warnings;

  /// A sentence, and the stable name of the resource that it is about.
  std::string bottleneck;
  std::string_view limit;
  uint64_t requests = 0;
  uint64_t bytes = 0;
  uint64_t clears = 0;
  double duration_ns = 0;
  /// How many carried traffic.
  uint64_t adapters = 0, qp_count = 0, region_count = 0;

  ByContext<Lookups> contexts;
  std::vector<Qp> qps;
  std::vector<Region> regions;
  std::vector<CallSite> sites;
  std::vector<CacheSize> cache_sizes;
  double interval_ns = 0;
  std::vector<Interval> timeline;
  std::vector<Clears> clear_sites;
  std::vector<Atomic> atomics;
  host::Sharing sharing;
  /// Greatest gain first. A clean program has none.
  std::vector<Advice> advice;
  /// False sharing that gains too little to be advice.
  std::vector<Advice> minor;
  /// How often the trace was replayed for all this.
  uint64_t replays = 0;

  /// These names are the user's, and may hold any bytes at all.
  std::map<trace::Pid, std::string> programs;
  std::vector<Variables> variables;
  /// By site, innermost frame first. The first stack is empty.
  std::vector<std::vector<trace::SourceFrame>> stacks{std::vector<trace::SourceFrame>()};

  std::span<const trace::SourceFrame> frames(Site site) const { return stacks.at(raw(site)); }
  double mops() const { return duration_ns > 0 ? 1e3 * double(requests) / duration_ns : 0; }
};

}  // namespace verbatim::model
