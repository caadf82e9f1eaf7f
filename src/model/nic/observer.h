#pragma once

#include "model/nic/work.h"

namespace verbatim::model {

enum class Outcome : uint8_t {
  kHit,
  kMiss,   ///< Made a fetch.
  kMerge,  ///< Joined another's fetch.
};

struct Lookup {
  /// One of the request's own two, which names the adapter and the QP, CQ or region.
  const End* end;
  ContextType type;
  /// For kMtt, which entry, counted from address zero. Otherwise zero.
  uint32_t line;
  Outcome outcome;
  /// The driver had already replaced what was found. Only plain Clear lets this happen.
  bool stale;
  /// When the request went on, and how long it had stood still. A hit can stall too: behind a
  /// blocking cache's miss, a full table of misses, or a Clear.
  Picoseconds at;
  Picoseconds stall;
};

/// Is told what happens, in the order of simulated time to within 17 ns.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void looked_up(const Request&, const Lookup&) {}
  /// The thread was kept from `begin` to `end`, which is now.
  virtual void cleared(const Change&, Picoseconds /*begin*/, Picoseconds /*end*/) {}
  /// An atomic asked for one of the responder's locks, and has it after `wait`, which may be zero.
  virtual void locked(const Request&, Picoseconds /*wait*/) {}
  virtual void finished(const Request&, Picoseconds /*posted*/, Picoseconds /*at*/) {}
};

}  // namespace verbatim::model
