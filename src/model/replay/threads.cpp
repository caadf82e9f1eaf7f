#include "model/replay/threads.h"

namespace verbatim::model::replay {
namespace {

/// Round figures, which let a core post 10 million requests a second singly and 40 in lists.
constexpr Picoseconds kRequestWork = 20 * kNanosecond;
constexpr Picoseconds kDoorbellWork = 80 * kNanosecond;
/// Enough to keep a NIC busy.
constexpr uint32_t kAssumedWindow = 256;

}  // namespace

[[gnu::noinline]] Threads::Thread& Threads::add(trace::ThreadId thread) {
  if (free_.empty()) free_.push_back(ThreadId(threads_.size()));
  Thread& added = threads_[thread];
  added.id = free_.back();
  free_.pop_back();
  return added;
}

void Threads::end(trace::ThreadId thread) {
  Thread* ended = threads_.find(thread);
  if (ended == nullptr) return;
  release(*ended, true);
  busiest_ended_ = std::max(busiest_ended_, ended->worked);
  free_.push_back(ended->id);
  threads_.erase(thread);
}

Threads::Thread& Threads::count(trace::ThreadId poster, Objects::Qp& qp, trace::Slot slot) {
  if (UNLIKELY(slot != qp.posted || poster != qp.poster)) hand_over(qp, poster, slot);
  ++qp.posted;
  Thread& thread = (*this)[poster];
  ++thread.outstanding;
  return thread;
}

[[gnu::noinline]] void Threads::hand_over(Objects::Qp& qp, trace::ThreadId poster,
                                          trace::Slot slot) {
  // A gap means that the QP was reset, or that the trace began after it.
  if (slot != qp.posted) {
    retire_all(qp);
    qp.retired = qp.posted = slot;
  }
  if (poster != qp.poster) {
    const trace::Slot oldest = qp.retired;
    retire_all(qp);
    qp.retired = oldest;
    qp.poster = poster;
    (*this)[poster].outstanding += trace::Slot(qp.posted - oldest);
  }
}

void Threads::retire(Objects::Qp& qp, trace::Slot slot) {
  const trace::Slot count = slot + 1 - qp.retired;
  if (count > trace::Slot(qp.posted - qp.retired)) return;
  qp.retired += count;
  if (Thread* poster = threads_.find(qp.poster)) {
    poster->outstanding -= std::min<uint32_t>(count, poster->outstanding);
  }
}

void Threads::release(Thread& thread, bool rings) {
  if (!thread.held) return;
  Request& request = *thread.held;
  if (rings) {
    thread.worked += kDoorbellWork;
    thread.chain = 0;
  } else {
    request.rings_doorbell = false;
    request.pace.work -= kDoorbellWork;
  }
  model_.post(request);
  thread.held.reset();
}

[[gnu::noinline, gnu::flatten]] void Threads::post(Thread& thread, const Request& request,
                                                   uint32_t window, bool chained) {
  // A list may take half of the window, so that the NIC has the other half meanwhile.
  const bool joins = batches_ && thread.held && !chained && thread.chain < kBatchSize &&
                     2 * thread.chain < window && thread.held->local.qp == request.local.qp &&
                     thread.held->local.adapter == request.local.adapter;
  if (joins) thread.held->signalled = false;
  release(thread, !(chained || joins) || thread.chain >= window);
  thread.work(kRequestWork);
  thread.held = request;
  thread.held->pace = {thread.id, window, std::exchange(thread.owed, 0) + kDoorbellWork};
  ++thread.chain;
}

void Threads::post_unrecorded(Request request) {
  request.pace = {(*this)[trace::ThreadId{}].id, kAssumedWindow};
  model_.post(request);
}

void Threads::change(Thread& thread, Change change) {
  release(thread, true);
  change.pace = {thread.id, thread.outstanding + 1, std::exchange(thread.owed, 0)};
  model_.change(change);
}

void Threads::drain() {
  for (Thread& thread : threads_.values()) release(thread, true);
  model_.drain();
}

Picoseconds Threads::busiest() const {
  Picoseconds most = busiest_ended_;
  for (const Thread& thread : threads_.values()) most = std::max(most, thread.worked);
  return most;
}

}  // namespace verbatim::model::replay
