#pragma once

#include <functional>
#include <memory>

#include "model/nic/observer.h"
#include "model/nic/spec.h"
#include "model/nic/totals.h"
#include "os/function_ref.h"

namespace verbatim::model {

/// A deterministic discrete-event model of adapters of one kind, on one switch. docs/model.md
/// describes it. Threads come into being when they are first named.
///
/// Work is streamed in. Memory grows with the objects named and the requests outstanding, and not
/// with the number of requests.
class NicModel {
 public:
  /// How far the input is read ahead of simulated time, which lets threads overtake each other.
  static constexpr size_t kLookahead = 8192;
  /// The most that a thread has outstanding, whatever its window.
  static constexpr uint32_t kMaxWindow = 1U << 16;

  explicit NicModel(const NicSpec& nic, Observer* observer = nullptr);
  ~NicModel();

  /// Makes a QP, a CQ or a region, with its adapter and all that have lower numbers.
  void introduce(AdapterId adapter, ContextType type, uint32_t number);

  /// Each queues work for its thread, and simulates as much as keeps the queues bounded. All that
  /// it names must have been introduced.
  void post(const Request& request);
  void change(const Change& change);
  /// For a caller that reuses numbers, and can do without the cost of an Observer.
  void when_cleared(std::function<void(const Change&)> call);
  /// Simulates until all the work so far is finished. More may follow.
  void drain();

  /// For work that is made up on demand: simulates until `requests` more have finished, and calls
  /// `refill` for each thread that has started all its work.
  void run(uint64_t requests, os::FunctionRef<void(ThreadId)> refill);

  Picoseconds now() const;
  /// Since the start, or since reset_totals(), which leaves the caches warm.
  Totals totals() const;
  void reset_totals();

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace verbatim::model
