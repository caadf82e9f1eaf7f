#include "check/timeline.h"

#include <utility>

namespace verbatim::check {

Thread& Timeline::thread(trace::ThreadId id, bool observed) {
  const auto [place, is_new] = threads_.try_emplace(id);
  Thread& thread = place->second;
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

void Timeline::release(Thread& thread, const trace::Released& event) {
  if (keys_.size() == kMaxKeys) {
    for (const auto& [key, channel] : older_keys_) forgotten_keys_.join(channel.released);
    older_keys_ = std::exchange(keys_, {});
  }
  constexpr size_t kMaxMessages = 8;
  auto& [released, messages] = keys_[event.key];
  if (event.bytes == 0) {
    messages.clear();
  } else {
    if (messages.size() == kMaxMessages) messages.pop_back();
    messages.insert(messages.begin(), {event.bytes, released});
  }
  hand_over(thread, released);
}

/// The unread bytes were sent after those that were read. So even where sockets share a key, the
/// last messages that add up to no more than them are all later ones.
const Clock& Timeline::Channel::without(uint64_t unread) const {
  const Clock* clock = &released;
  for (const Message& message : messages) {
    if (message.bytes > unread) break;
    unread -= message.bytes;
    clock = &message.released_before;
  }
  return *clock;
}

void Timeline::acquire(Thread& thread, const trace::Acquired& event) {
  ++thread.activity;
  thread.clock.join(forgotten_keys_);
  if (const auto old = older_keys_.find(event.key); old != older_keys_.end()) {
    thread.clock.join(old->second.released);
  }
  if (const auto channel = keys_.find(event.key); channel != keys_.end()) {
    thread.clock.join(channel->second.without(event.unread));
  }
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
