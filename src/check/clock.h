#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <vector>

namespace verbatim::check {

/// Whose time a tick is: a thread's, or that of the atomics of one QP.
enum class Agent : uint16_t {};

/// A moment of one agent. Tick zero is before everything.
struct Epoch {
  Agent agent{};
  uint64_t tick = 0;

  bool operator==(const Epoch&) const = default;
};

/// A vector clock: for each agent, the last moment that happened before.
class Clock {
 public:
  bool covers(Epoch epoch) const {
    const auto index = static_cast<size_t>(epoch.agent);
    return epoch.tick <= (index < ticks_.size() ? ticks_[index] : 0);
  }

  void include(Epoch epoch) {
    const auto index = static_cast<size_t>(epoch.agent);
    if (index >= ticks_.size()) ticks_.resize(index + 1);
    ticks_[index] = std::max(ticks_[index], epoch.tick);
  }

  void join(const Clock& other) {
    if (other.ticks_.size() > ticks_.size()) ticks_.resize(other.ticks_.size());
    for (size_t i = 0; i < other.ticks_.size(); ++i) {
      ticks_[i] = std::max(ticks_[i], other.ticks_[i]);
    }
  }

 private:
  std::vector<uint64_t> ticks_;
};

/// Who has seen how far a send queue has got, and when. It spares the clocks a component for each
/// QP: to know of a request is to come after someone who saw it, or a later one.
class Progress {
 public:
  void witness(Epoch epoch, uint64_t sequence) {
    auto found = std::ranges::find(witnesses_, epoch.agent, &Witness::agent);
    auto& steps = (found != witnesses_.end() ? *found : witnesses_.emplace_back(epoch.agent)).steps;
    // Threads that share an agent may witness out of the order of their ticks.
    for (; !steps.empty() && steps.back().tick >= epoch.tick; steps.pop_back()) {
      sequence = std::max(sequence, steps.back().sequence);
    }
    if (!steps.empty() && steps.back().sequence >= sequence) return;
    steps.push_back({sequence, epoch.tick});
    if (steps.size() > kMaxSteps) {
      known_to_all_ = std::max(known_to_all_, steps.front().sequence);
      steps.pop_front();
    }
  }

  bool known(const Clock& clock, uint64_t sequence) const {
    return sequence <= known_to_all_ || std::ranges::any_of(witnesses_, [&](const Witness& one) {
             const auto step = std::ranges::lower_bound(one.steps, sequence, {}, &Step::sequence);
             return step != one.steps.end() && clock.covers({one.agent, step->tick});
           });
  }

 private:
  static constexpr size_t kMaxSteps = 256;

  struct Step {
    uint64_t sequence;
    uint64_t tick;
  };
  struct Witness {
    explicit Witness(Agent who) : agent(who) {}

    Agent agent;
    std::deque<Step> steps;
  };

  std::vector<Witness> witnesses_;
  uint64_t known_to_all_ = 0;
};

}  // namespace verbatim::check
