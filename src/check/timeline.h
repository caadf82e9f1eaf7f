#pragma once

#include <unordered_map>

#include "check/channel.h"

namespace verbatim::check {

struct Thread {
  /// Before everything, if its synchronisation cannot be seen.
  Epoch now;
  Clock clock;
  /// Counts what it has posted and learnt. A loop that waits does neither.
  uint64_t activity = 0;
};

/// Happens-before among threads. Wherever a bound is reached it assumes more order than there is,
/// which can hide a finding but cannot invent one.
class Timeline {
 public:
  /// A thread that is not `observed` is taken to come after all that has happened.
  Thread& thread(trace::ThreadId id, bool observed);
  void end(trace::ThreadId id);

  /// Past a limit, agents share their numbers.
  Agent new_agent();
  void retire(Agent agent);
  Epoch next(Agent agent) { return {agent, ++last_tick_}; }

  /// Gives `clock` the thread's past, but not what it does next.
  void hand_over(Thread& thread, Clock& clock);
  void hand_over(trace::ThreadId id, Epoch at_least, Clock& clock);
  void release(Thread& thread, const trace::Released& event);
  /// Returns whether the thread may have learnt something.
  bool acquire(Thread& thread, const trace::Acquired& event);

  void learn_everything(Clock& clock) const;
  /// From now on, all that has happened comes before everything.
  void close_the_past();
  const Clock& closed_past() const { return closed_past_; }

 private:
  static constexpr size_t kMaxAgents = 128;
  static constexpr size_t kMaxKeys = 1 << 15;

  Channel& channel(trace::SyncKey key);
  void advance(Thread& thread);

  uint64_t last_tick_ = 0;
  size_t agents_made_ = 0;
  std::deque<Agent> retired_;
  std::unordered_map<trace::ThreadId, Thread> threads_;
  /// Keys that were used lately, those before them, and the sum of all that are forgotten.
  std::unordered_map<trace::SyncKey, Channel> keys_;
  std::unordered_map<trace::SyncKey, Channel> older_keys_;
  Clock forgotten_keys_;
  Clock closed_past_;
};

}  // namespace verbatim::check
