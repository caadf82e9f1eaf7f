// Which completions an event is coming for, and which events the program owes.

#include "check/analyser.h"
#include "check/rules/rules.h"

namespace verbatim::check {
namespace {

/// A process that goes on using events has not hung.
void forget_cancelled_waits(Process& process) {
  std::erase_if(process.waits, [](const auto& entry) { return entry.second.abandoned; });
}

}  // namespace

void Analyser::add_completion(Cq& cq) {
  ++cq.queued;
  if (!cq.armed || cq.solicited_only) return;
  cq.armed = false;
  cq.event_due = true;
}

/// It has cost only time if the thread then attends to a CQ.
void Analyser::end_timed_out_sleep(const Actor& actor) {
  const auto wait = actor.process.waits.find(actor.id);
  if (wait != actor.process.waits.end() && wait->second.on_descriptor) {
    rules::end_wait(world_.ledger, actor.process, actor.id, true);
  }
}

void Analyser::take_completion(const Actor& actor, trace::ObjectId id) {
  end_timed_out_sleep(actor);
  rules::end_wait(world_.ledger, actor.process, actor.id, false);
  const auto found = actor.process.cqs.find(id);
  if (found == actor.process.cqs.end()) return;
  Cq& cq = found->second;
  cq.last_poller = actor.id;
  cq.remove(1);
}

void Analyser::on(const Actor& actor, const trace::Armed& event) {
  forget_cancelled_waits(actor.process);
  end_timed_out_sleep(actor);
  const auto found = actor.process.cqs.find(event.cq);
  if (found == actor.process.cqs.end()) return;
  Cq& cq = found->second;
  cq.last_armed = actor.origin;
  cq.armed = true;
  cq.solicited_only = event.solicited_only;
  // Whoever asks for solicited events alone expects other completions to wait.
  cq.older_than_arming = event.holds_completions && !event.solicited_only ? cq.queued : 0;
}

void Analyser::on(const Actor& actor, const trace::AwaitingEvent& event) {
  if (event.blocks) actor.process.waits[actor.id] = {{event.channel}, actor.origin};
}

void Analyser::on(const Actor& actor, const trace::Sleeping& event) {
  Wait& wait = actor.process.waits[actor.id];
  if (wait.origin != actor.origin) wait = {{}, actor.origin, true};
  wait.channels.insert(trace::ObjectId{event.channel});
}

void Analyser::on(const Actor& actor, const trace::Woken& /*event*/) {
  rules::end_wait(world_.ledger, actor.process, actor.id, true);
}

void Analyser::on(const Actor& actor, const trace::EventTaken& event) {
  Process& process = actor.process;
  if (const auto cq = process.cqs.find(event.object);
      cq != process.cqs.end() && !event.asynchronous) {
    forget_cancelled_waits(process);
    cq->second.event_due = true;
    rules::end_wait(world_.ledger, process, actor.id, true);
    cq->second.event_due = cq->second.armed = false;
    cq->second.older_than_arming = 0;
  }
  TakenEvents& events = process.events[event.object];
  ++events.unacknowledged;
  events.taken = actor.origin;
  events.taker = actor.id;
}

void Analyser::on(const Actor& actor, const trace::EventsAcknowledged& event) {
  TakenEvents& events = actor.process.events[event.object];
  events.unacknowledged -= event.count;
  rules::check_acknowledgement(world_.ledger, actor, events);
  if (events.unacknowledged <= 0) actor.process.events.erase(event.object);
}

}  // namespace verbatim::check
