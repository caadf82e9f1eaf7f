#include "model/replay/profiler.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <span>

#include "model/parallel.h"
#include "model/replay/advice.h"
#include "model/words.h"

namespace verbatim::model::replay {
namespace {

/// Advice has to beat both. The second keeps it from a short trace's first misses.
constexpr double kLeastGain = 1.1;
constexpr Picoseconds kLeastSaving = 50'000 * kNanosecond;

/// Past this, the curve against cache size has half as many points.
constexpr uint64_t kLongTrace = 1'000'000;
constexpr size_t kMaxNames = 10'000;

/// One pass before any replay, which also finds any damage.
struct Survey {
  uint32_t run;
  Profile& profile;
  std::set<uint32_t> hosts;
  std::set<trace::Pid> observed;
  std::set<trace::Pid> ours;
  bool lost = false;

  void see(const trace::Event& event) {
    if (const auto* opened = std::get_if<trace::DeviceOpened>(&event.body)) {
      profile.programs[event.process] = event.path.substr(event.path.rfind('/') + 1);
      hosts.insert(opened->host);
      if (opened->run != run) return;
      ours.insert(event.process);
      profile.cpu_observed |= observed.contains(event.process);
    } else if (const auto* region = std::get_if<trace::Registered>(&event.body)) {
      if (event.path.empty() || !ours.contains(event.process) ||
          profile.variables.size() == kMaxNames)
        return;
      profile.variables.push_back(
          {event.process, region->address, std::string(event.path), region->module_address});
    } else if (std::holds_alternative<trace::ProcessObserved>(event.body)) {
      observed.insert(event.process);
    } else if (std::holds_alternative<trace::ProcessEnded>(event.body)) {
      observed.erase(event.process);
      ours.erase(event.process);
    } else {
      lost |= std::holds_alternative<trace::EventsLost>(event.body);
    }
  }
};

NicSpec with_caches_scaled(NicSpec nic, double scale) {
  constexpr double kMostEntries = 1 << 22;
  for (CacheSpec& cache : nic.caches) {
    const double entries = std::clamp(cache.entries() * scale, 1.0, kMostEntries);
    cache.ways = std::min(cache.ways, static_cast<uint32_t>(entries));
    cache.sets = std::bit_floor(static_cast<uint32_t>(entries) / cache.ways);
  }
  return nic;
}

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

bool is_worth_it(const Replay& before, const Replay& after) {
  return ratio(before.duration, after.duration) >= kLeastGain &&
         before.duration - after.duration >= kLeastSaving;
}

class Profiler {
 public:
  Profiler(const recording::TraceFile& trace, Scenario scenario, Profile& profile)
      : trace_(trace),
        scenario_(std::move(scenario)),
        profile_(profile),
        tally_(trace.stacks().size()),
        baseline_(play(scenario_, &tally_)) {
    scenario_.follows_lines = baseline_.stalled;
  }

  void describe_baseline() {
    tally_.write_to(profile_);
    profile_.requests = baseline_.requests;
    profile_.bytes = baseline_.bytes;
    profile_.duration_ns = ratio(baseline_.duration, kNanosecond);
    profile_.adapters = baseline_.users.size();
    profile_.sharing = baseline_.sharing;
    profile_.bottleneck = bottleneck_of({baseline_, tally_, profile_});
    profile_.limit = baseline_.requests > 0 ? name_of(baseline_.bottleneck().resource) : "";
    profile_.replays = 1;
    if (baseline_.to_unrecorded > 0) {
      profile_.warnings.push_back(fmt::format(
          "{} went to peers that were not recorded. They are modelled as one adapter, with 4 KiB "
          "pages and no receive buffers.",
          counted(baseline_.to_unrecorded, "request")));
    }
    if (baseline_.from_unrecorded > 0) {
      profile_.warnings.push_back(fmt::format(
          "{} came from peers that were not recorded, and are taken to come as fast as they can.",
          counted(baseline_.from_unrecorded, "request")));
    }
  }

  void vary_cache_size() {
    const int step = baseline_.requests > kLongTrace ? 2 : 1;
    std::vector<double> scales;
    std::vector<Scenario> scenarios;
    for (int power = -4; power <= 4; power += step) {
      if (power == 0) continue;
      scales.push_back(std::ldexp(1, power));
      scenarios.emplace_back(scenario_).nic = with_caches_scaled(scenario_.nic, scales.back());
    }
    const std::vector<Replay> replays = play_sizes(scenarios);
    add_cache_size(1, scenario_.nic, baseline_);
    for (size_t index = 0; index < scales.size(); ++index) {
      add_cache_size(scales[index], scenarios[index].nic, replays[index]);
    }
    std::ranges::sort(profile_.cache_sizes, {}, &Profile::CacheSize::scale);
  }

  /// One limit can hide another, so what did not help alone is tried again on top of what did.
  void advise() {
    std::vector<Candidate> left;
    for (size_t remedy = 0; remedy < kRemedies; ++remedy) {
      if (auto advice = propose(Remedy(remedy), {baseline_, tally_, profile_})) {
        left.push_back({remedy, std::move(*advice)});
      }
    }
    Scenario improved = scenario_;
    // Without requests there is no rate to raise.
    if (baseline_.requests > 0) adopt_what_helps(left, improved, baseline_);
    if (improved.remedies.any() && !left.empty()) {
      adopt_what_helps(left, improved, play_all({&improved, 1}).front());
    }
    // These are real, even where the program has greater troubles or too little to gain.
    for (const Candidate& candidate : left) {
      if (Remedy(candidate.remedy) == Remedy::kPadLines) profile_.minor.push_back(candidate.advice);
    }
  }

 private:
  struct Candidate {
    size_t remedy;
    Profile::Advice advice;
  };

  Replay play(const Scenario& scenario, Tally* tally) const {
    return replay::play([this](recording::Consumer consume) { trace_.for_each_event(consume); },
                        trace_.heading().run, scenario, tally);
  }

  std::vector<Replay> play_all(std::span<const Scenario> scenarios) {
    std::vector<Replay> replays(scenarios.size());
    for_each_in_parallel(scenarios.size(), [&](size_t index) {
      replays[index] = play(scenarios[index], nullptr);
      replays[index].sharing = {};
    });
    profile_.replays += scenarios.size();
    return replays;
  }

  /// `sizes` rise, and half lie on each side of the baseline. Caches that never filled would have
  /// done just the same had they been larger, so those replays are spared.
  std::vector<Replay> play_sizes(std::span<const Scenario> sizes) {
    if (baseline_.totals.filled_a_cache()) return play_all(sizes);
    std::vector<Replay> replays = play_all(sizes.first(1));
    if (replays.front().totals.filled_a_cache()) {
      std::ranges::move(play_all(sizes.first(sizes.size() / 2).subspan(1)),
                        std::back_inserter(replays));
    }
    Replay same = baseline_;
    same.sharing = {};
    replays.resize(sizes.size(), same);
    return replays;
  }

  void add_cache_size(double scale, const NicSpec& nic, const Replay& replay) {
    Profile::CacheSize& size = profile_.cache_sizes.emplace_back(Profile::CacheSize{scale});
    size.mops = 1e3 * ratio(replay.requests, ratio(replay.duration, kNanosecond));
    for (size_t type = 0; type < kContextTypes; ++type) {
      const CacheTotals cache = replay.totals.cache(ContextType(type));
      size.entries[type] = nic.caches[type].entries();
      size.miss_ratio[type] = ratio(cache.misses + cache.merges, cache.lookups());
    }
  }

  /// Moves the candidates that beat `before`, which is the replay of `scenario`, into it.
  void adopt_what_helps(std::vector<Candidate>& candidates, Scenario& scenario,
                        const Replay& before) {
    std::vector<Scenario> trials(candidates.size(), scenario);
    for (size_t index = 0; index < trials.size(); ++index) {
      trials[index].remedies.set(candidates[index].remedy);
    }
    const std::vector<Replay> replays = play_all(trials);
    const bool after_others = scenario.remedies.any();
    for (size_t index = 0; index < trials.size(); ++index) {
      auto& [remedy, advice] = candidates[index];
      advice.gain = ratio(before.duration, replays[index].duration);
      advice.after_others = after_others;
      if (!is_worth_it(before, replays[index])) continue;
      scenario.remedies.set(remedy);
      profile_.advice.push_back(advice);
    }
    std::erase_if(candidates, [&](const Candidate& one) { return scenario.remedies[one.remedy]; });
    std::ranges::stable_sort(profile_.advice, {}, [](const Profile::Advice& advice) {
      return std::pair(advice.after_others, -advice.gain);
    });
  }

  const recording::TraceFile& trace_;
  Scenario scenario_;
  Profile& profile_;
  Tally tally_;
  Replay baseline_;
};

}  // namespace

Profile make_profile(const recording::TraceFile& trace, const NicSpec& nic,
                     const host::Processor& processor, std::optional<Adapters> adapters) {
  Profile profile{.command = trace.heading().command, .nic = nic.name, .stacks = trace.stacks()};
  Survey survey{trace.heading().run, profile};
  trace.for_each_event([&](const trace::Event& event) { survey.see(event); });
  if (survey.lost) profile.warnings.emplace_back("Events were lost, so the trace is incomplete.");

  const Adapters natural = survey.hosts.size() > 1 ? Adapters::kPerHost : Adapters::kPerProcess;
  Profiler profiler(trace, {nic, processor, adapters.value_or(natural)}, profile);
  profiler.describe_baseline();
  if (profile.requests > 0) profiler.vary_cache_size();
  profiler.advise();
  return profile;
}

}  // namespace verbatim::model::replay
