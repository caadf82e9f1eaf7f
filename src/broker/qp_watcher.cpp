#include "broker/qp_watcher.h"

#include "link/send_engine.h"
#include "link/wire/reception.h"
#include "nic/atomics.h"
#include "nic/queues/flush.h"

namespace verbatim::broker {
namespace {

using namespace std::chrono_literals;

constexpr os::Duration kShortestNap = 250us;
constexpr os::Duration kLongestNap = 16ms;
/// While the owner is at work, or may be again, we would only take a core from it.
constexpr os::Duration kBystanderNap = 1ms;
/// Each QP that is connected to another machine is watched for as long as it is busy.
constexpr os::Duration kTimePerQp = 20us;
constexpr os::Duration kIdleLimit = 10ms;
/// A producer that takes this long to write an event has been stopped or killed.
constexpr os::Duration kEventPatience = 20ms;
constexpr os::Duration kLongestVisit = 250us;

}  // namespace

void QpWatcher::watch(QpNumber qp) {
  Watched& watched = watched_.try_emplace(qp, *this, qp).first->second;
  watched.last_change = os::Clock::now();
  watched.head = UINT64_MAX;
  watched.timer.set(watched.last_change);
}

void QpWatcher::visit(QpNumber number) {
  Watched& watched = watched_.at(number);
  const os::Duration quiet_for = os::Clock::now() - watched.last_change;
  // First, since looking may ask for another look sooner.
  watched.timer.set_after(std::clamp(quiet_for / 8, kShortestNap, kLongestNap));
  Finding finding = inspect(number, watched, true);
  if (finding == Finding::kIdle && quiet_for > kIdleLimit) {
    // Whoever adds work after this sees that nobody watches, and tells us.
    finding = inspect(number, watched, false);
    if (finding == Finding::kIdle) finding = Finding::kGone;
  }
  if (finding == Finding::kMoving || finding == Finding::kOwnerAtWork) {
    watched.last_change = os::Clock::now();
  }
  switch (finding) {
    case Finding::kGone: watched_.erase(number); break;
    case Finding::kIdle:
    case Finding::kOwnerAtWork:
      watched.timer.set_after(std::max<os::Duration>(watched.nap, watched_.size() * kTimePerQp));
      break;
    case Finding::kMoving: watched.timer.set_after({}); break;
    case Finding::kWaiting: break;
  }
}

QpWatcher::Finding QpWatcher::inspect(QpNumber number, Watched& watched, bool keep_watching) {
  bool unfinished = false;
  bool owner_polls = false;
  {
    nic::Pipeline pipeline(nic_, reader_);
    const nic::Pinned<nic::QpView> qp = pipeline.qp(number);
    if (qp.busy) return Finding::kWaiting;
    if (!qp || !qp->liveness->alive()) return Finding::kGone;
    nic::SendState& state = qp->block->send;
    state.watched = keep_watching;
    // While an owner polls the wire, it keeps its own timers.
    const fabric::Station& station = nic_.memory.processes[qp->context.owner].station;
    owner_polls = qp->wire != nullptr && station.broker_stands_by();
    const int slowness =
        qp->wire != nullptr ? nic_.memory.subnet[qp->context.host].wire.slowness : 1;
    watched.nap =
        owner_polls ? station.look_interval(os::Clock::now(), slowness) : slowness * kBystanderNap;

    if (!nic::has_global_atomics(nic_, *qp)) nic::serve_mailbox(pipeline, *qp);
    if (qp->hostility != nullptr && !nic::place_held_if_due(pipeline, *qp)) {
      unfinished = true;
      watched.last_change = os::Clock::now();
    }
    if (qp->wire != nullptr && !link::wire::answer_more(pipeline, *qp)) {
      unfinished = true;
      watched.last_change = os::Clock::now();
    }
    unfinished |= qp->state() == IBV_QPS_ERR && !nic::flush_receives(pipeline, *qp);
    unfinished |= event_is_pending(nic::QpCq::send(*qp), watched.events[0]);
    unfinished |= event_is_pending(nic::QpCq::receive(*qp), watched.events[1]);

    const uint64_t head = state.head;
    const uint64_t before = std::exchange(watched.head, head);
    if (before != head && before != UINT64_MAX) return Finding::kOwnerAtWork;
    if (state.empty()) return unfinished ? Finding::kWaiting : Finding::kIdle;
  }
  const auto step = [&] { return link::resume(nic_, reader_, number, 1, link::Occasion::kTimer); };
  const os::Time end_of_visit = os::Clock::now() + kLongestVisit;
  link::Backlog backlog = step();
  if (backlog == link::Backlog::kStuck) {
    return owner_polls && !unfinished ? Finding::kOwnerAtWork : Finding::kWaiting;
  }
  while (backlog == link::Backlog::kShrinking && os::Clock::now() < end_of_visit) backlog = step();
  watched.head = UINT64_MAX;
  return Finding::kMoving;
}

bool QpWatcher::event_is_pending(nic::QpCq cq, PendingEvent& pending) {
  const uint32_t token = cq.place().entries != 0 ? cq.arming().unfinished() : 0;
  if (token != pending.token) pending = {token, os::Clock::now()};
  if (token != 0 && os::Clock::now() - pending.since > kEventPatience) {
    nic::deliver_event(nic_, cq, token);
  }
  return token != 0;
}

}  // namespace verbatim::broker
