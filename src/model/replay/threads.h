#pragma once

#include "model/nic/model.h"
#include "model/replay/objects.h"
#include "os/error.h"

namespace verbatim::model::replay {

/// Gives the model its work at the pace of the program's threads.
///
/// A trace has no times. A thread may have as many requests in flight as it had posted and not yet
/// seen finished, and it spends time only on verbs and on cache lines that it had lost.
class Threads {
 public:
  static constexpr Picoseconds kMostWork = Picoseconds{1} << 56;

  struct Thread {
    ThreadId id{};
    uint32_t outstanding = 0;
    /// Since its last post, and in all.
    Picoseconds owed = 0;
    Picoseconds worked = 0;
    /// Its last request, with a doorbell of its own until the next shows that they share one.
    std::optional<Request> held;
    uint32_t chain = 0;

    void work(Picoseconds time) {
      owed += time;
      worked += time;
      require(worked < kMostWork, "a thread of the trace works for over 20 simulated hours");
    }
  };

  Threads(NicModel& model, bool batches) : model_(model), batches_(batches) {}

  Thread& operator[](trace::ThreadId thread) {
    Thread* known = threads_.find(thread);
    return known != nullptr ? *known : add(thread);
  }
  void end(trace::ThreadId thread);

  /// The request counts as outstanding until it is retired. Gives the poster.
  Thread& count(trace::ThreadId poster, Objects::Qp& qp, trace::Slot slot);
  /// The program knows that this request and those before it have finished.
  void retire(Objects::Qp& qp, trace::Slot slot);
  void retire_all(Objects::Qp& qp) { retire(qp, qp.posted - 1); }

  /// These set the pace. A chained request shares the doorbell of the one before it.
  void post(Thread& thread, const Request& request, uint32_t window, bool chained);
  /// For a peer whose pace is not known.
  void post_unrecorded(Request request);
  void change(Thread& thread, Change change);
  /// Lets the model finish everything.
  void drain();

  /// The most that any thread has worked.
  Picoseconds busiest() const;

 private:
  Thread& add(trace::ThreadId thread);
  void hand_over(Objects::Qp& qp, trace::ThreadId poster, trace::Slot slot);
  void release(Thread& thread, bool rings);

  NicModel& model_;
  bool batches_;
  Index<trace::ThreadId, Thread> threads_;
  std::vector<ThreadId> free_;
  Picoseconds busiest_ended_ = 0;
};

}  // namespace verbatim::model::replay
