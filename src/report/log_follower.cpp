#include "report/log_follower.h"

#include <fmt/format.h>

namespace verbatim::report {
namespace {

/// A writer that takes this long over an entry has been stopped or killed.
constexpr std::chrono::seconds kWriterPatience{1};
constexpr std::chrono::seconds kTallyPeriod{1};

}  // namespace

LogFollower::LogFollower(const nic::Journal& journal, fabric::SessionId session, RuleText rules,
                         Write write)
    : journal_(journal),
      session_(session),
      rules_(std::move(rules)),
      write_(std::move(write)),
      position_(journal.end()) {}

void LogFollower::follow() {
  read(true);
  if (os::Clock::now() >= next_tally_) close_repeats();
}

void LogFollower::finish() {
  read(false);
  close_repeats();
}

void LogFollower::read(bool patient) {
  using Lookup = nic::Journal::Lookup;
  const uint64_t end = journal_.end();
  const uint64_t gone = end - position_ - std::min(end - position_, nic::Journal::kEntries);
  missed_ += gone;
  for (position_ += gone; position_ < end; ++position_, give_up_at_ = os::kNever) {
    nic::JournalEntry entry;
    const Lookup lookup = journal_.read(position_, entry);
    if (lookup == Lookup::kUnfinished && patient) {
      give_up_at_ = std::min(give_up_at_, os::Clock::now() + kWriterPatience);
      if (os::Clock::now() < give_up_at_) return;
    }
    if (lookup == Lookup::kOverwritten) ++missed_;
    if (lookup == Lookup::kFound &&
        (entry.process.sessions.include(session_) || entry.others.include(session_))) {
      show(describe(entry, rules_));
    }
  }
}

void LogFollower::show(std::string line) {
  if (line == last_line_) {
    ++repeats_;
    return;
  }
  close_repeats();
  write_(last_line_ = std::move(line));
}

void LogFollower::close_repeats() {
  next_tally_ = os::Clock::now() + kTallyPeriod;
  if (const uint64_t count = std::exchange(repeats_, 0)) {
    write_(count == 1 ? last_line_ : fmt::format("{} ({} more times)", last_line_, count));
  }
  if (const uint64_t count = std::exchange(missed_, 0)) {
    write_(fmt::format("the log fell behind the fabric, and missed up to {} lines", count));
  }
}

}  // namespace verbatim::report
