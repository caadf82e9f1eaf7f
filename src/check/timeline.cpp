#include "check/timeline.h"

#include <utility>

namespace verbatim::check {

Thread& Timeline::thread(trace::ThreadId id, bool observed) {
  Thread& thread = threads_[id];
  if (!observed) {
    learn_everything(thread.clock);
  } else if (thread.now.tick == 0) {
    thread.now = next(new_agent());
    thread.clock.join(closed_past_);
    thread.clock.include(thread.now);
  }
  return thread;
}

void Timeline::end(trace::ThreadId id) {
  const auto ended = threads_.extract(id);
  if (ended && ended.mapped().now.tick != 0) retire(ended.mapped().now.agent);
}

Agent Timeline::new_agent() {
  if (agents_made_ < kMaxAgents || retired_.empty()) return Agent(agents_made_++ % kMaxAgents);
  const Agent agent = retired_.front();
  retired_.pop_front();
  return agent;
}

void Timeline::retire(Agent agent) {
  if (retired_.size() < kMaxAgents) retired_.push_back(agent);
}

void Timeline::advance(Thread& thread) {
  if (thread.now.tick == 0) return;
  thread.now = next(thread.now.agent);
  thread.clock.include(thread.now);
}

void Timeline::hand_over(Thread& thread, Clock& clock) {
  clock.join(thread.clock);
  advance(thread);
}

void Timeline::hand_over(trace::ThreadId id, Epoch at_least, Clock& clock) {
  if (clock.covers(at_least)) return;
  const auto found = threads_.find(id);
  // An ended thread's past is no longer known.
  found != threads_.end() ? hand_over(found->second, clock) : learn_everything(clock);
}

Channel& Timeline::channel(trace::SyncKey key) {
  if (const auto found = keys_.find(key); found != keys_.end()) return found->second;
  auto old = older_keys_.extract(key);
  if (keys_.size() == kMaxKeys) {
    for (const auto& [forgotten, channel] : older_keys_) channel.acquire_all(forgotten_keys_);
    older_keys_ = std::exchange(keys_, {});
  }
  return old ? keys_.insert(std::move(old)).position->second : keys_[key];
}

void Timeline::release(Thread& thread, const trace::Released& event) {
  channel(event.key).release(event.transfer, thread.clock);
  advance(thread);
}

bool Timeline::acquire(Thread& thread, const trace::Acquired& event) {
  // Programs look for many files that nobody has made, and those need no key.
  const bool matters = event.transfer.step != trace::Transfer::kNone || keys_.contains(event.key) ||
                       older_keys_.contains(event.key);
  if (matters && !channel(event.key).acquire(event.transfer, thread.clock)) return false;
  thread.clock.join(forgotten_keys_);
  ++thread.activity;
  return true;
}

void Timeline::learn_everything(Clock& clock) const {
  for (size_t agent = std::min(agents_made_, kMaxAgents); agent-- > 0;) {
    clock.include({Agent(agent), last_tick_});
  }
}

void Timeline::close_the_past() {
  learn_everything(closed_past_);
  for (auto& [id, thread] : threads_) {
    thread.clock.join(closed_past_);
    advance(thread);
  }
}

}  // namespace verbatim::check
