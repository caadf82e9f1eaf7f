#include "model/host/line.h"

#include <algorithm>
#include <utility>

#include "ib/numbers.h"

namespace verbatim::model::host {
namespace {

/// Past this many, a line forgets the one that came first.
constexpr size_t kMaxUsers = 128;
/// About how many accesses a core fits in while another's request for the line is on its way.
constexpr uint64_t kAccessesPerHold = 16;

}  // namespace

std::optional<Source> Cores::level_of(trace::ThreadId core, Fills then) const {
  const Fills& now = fills_[raw(core) % kCores];
  if (now.l1 - then.l1 < capacity_.l1) return Source::kL1;
  if (now.l2 - then.l2 < capacity_.l2) return Source::kL2;
  return std::nullopt;
}

Fills Cores::use(trace::ThreadId core, std::optional<Source> source) {
  Fills& now = fills_[raw(core) % kCores];
  if (source == Source::kL1 || source == Source::kUpgrade) return now;
  ++now.l1;
  if (source != Source::kL2) ++now.l2;
  return now;
}

Line::User& Line::user(trace::ThreadId agent) {
  const auto found = std::ranges::find(users_, agent, &User::agent);
  if (found != users_.end()) return *found;
  User added{.agent = agent};
  for (const User& other : users_) added.changed |= other.latest.written;
  if (users_.size() == kMaxUsers) users_.erase(users_.begin());
  return users_.emplace_back(added);
}

/// A loop's accesses arrive as one run, after whatever others did meanwhile. If the run goes on
/// with what the agent was doing before, each of those interrupted it.
uint64_t Line::interruptions(const User& self, const Touch& touch) {
  const ByteMask before = touch.writes() ? self.latest.written | self.previous.written
                                         : self.latest.used | self.previous.used;
  if ((touch.bytes & ~before) != 0) return 1;
  const uint64_t missed = self.missed_writes + (touch.writes() ? self.missed_reads : 0);
  return std::clamp<uint64_t>(missed, 1, touch.passes);
}

void Line::tell_others(const User& self, const Touch& touch) {
  const uint64_t holds = std::clamp<uint64_t>(touch.accesses / kAccessesPerHold, 1, touch.passes);
  for (User& other : users_) {
    if (&other == &self) continue;
    if (touch.writes()) {
      other.state = kInvalid;
      other.changed |= touch.bytes;
      other.missed_writes += holds;
    } else {
      if (self.state == kInvalid) other.state = std::min(other.state, kShared);
      other.missed_reads += holds;
    }
  }
}

void Line::settle_repeats() {
  for (User& other : users_) {
    if (other.agent == kNic) continue;
    (last_touch_.writes() ? other.missed_writes : other.missed_reads) += repeats_;
  }
  repeats_ = 0;
}

Outcome Line::touch(const Touch& touch, Cores& cores) {
  if (repeats_ > 0) settle_repeats();
  last_touch_ = touch;
  User& self = user(touch.agent);
  const bool is_core = touch.agent != kNic;
  if (self.changed != 0) self.previous = std::exchange(self.latest, {});

  State best = kInvalid;
  ByteMask wanted = 0;  // By those whom a write would disturb.
  for (User& other : users_) {
    if (other.state != kInvalid && !cores.level_of(other.agent, other.last_use)) {
      other.state = kInvalid;
    }
    if (&other == &self) continue;
    best = std::max(best, other.state);
    if (other.changed == 0) wanted |= other.latest.used;
  }

  // Where the line would be if nobody else had used it.
  const auto own = self.has_had_it ? cores.level_of(self.agent, self.last_use) : std::nullopt;
  Outcome outcome;
  if (self.state != kInvalid) {
    outcome.source = touch.writes() && self.state < kExclusive ? Source::kUpgrade : own;
  } else if (best == kModified) {
    outcome.source = Source::kHitm;
  } else if (!is_core && touch.writes() && best != kInvalid) {
    outcome.source = Source::kUpgrade;
  } else if (best >= kForward) {
    outcome.source = Source::kFwd;
  }

  const bool fetches = best == kModified || (own && self.changed != 0);
  const bool invalidates = outcome.source == Source::kUpgrade ||
                           (touch.writes() && best != kInvalid && best != kModified);
  if (fetches || invalidates) {
    // What it did in its last turn foretells what else it will do in this one.
    const ByteMask uses = touch.bytes | self.latest.used | self.previous.used;
    const ByteMask writes = touch.bytes | self.latest.written | self.previous.written;
    outcome.falsely =
        !(fetches && (self.changed & uses) != 0) && !(invalidates && (wanted & writes) != 0);
    outcome.bounces = interruptions(self, touch);
    if (fetches) outcome.cause = last_write_;
  }

  tell_others(self, touch);
  if (touch.writes() || self.changed != 0) self.missed_reads = 0;
  self.changed = self.missed_writes = 0;
  self.latest.used |= touch.bytes;
  if (touch.writes()) {
    self.latest.written |= touch.bytes;
    last_write_ = touch;
  }
  if (is_core) {
    if (self.state == kInvalid) self.state = best == kInvalid ? kExclusive : kForward;
    if (touch.writes()) self.state = kModified;
    self.has_had_it = true;
    self.last_use = cores.use(self.agent, outcome.source);
  }
  return outcome;
}

}  // namespace verbatim::model::host
