#include "model/host/coherence.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "ib/numbers.h"
#include "model/host/contention.h"
#include "model/host/last_level.h"
#include "model/host/sampler.h"

namespace verbatim::model::host {
namespace {

/// How many pairs of a line and its user are followed. That is the private caches of eight cores.
constexpr uint64_t kFollowed = 1 << 17;
/// The lines of anything longer are all alike, so they are counted only by site.
constexpr uint64_t kMaxSmall = 4 * kLineBytes;
/// A polling loop's hits would crowd out the misses, so they are sampled apart and more thinly.
constexpr size_t kSampledHits = 1 << 12;
constexpr size_t kSampledMisses = 1 << 16;

uint64_t end_of(uint64_t address, uint64_t length) { return address + std::min(length, ~address); }

Lines lines_of(trace::Pid process, uint64_t address, uint64_t length) {
  return {process, address / kLineBytes, (end_of(address, length) - 1) / kLineBytes + 1};
}

Touch touch_of(const Access& access, uint64_t line) {
  const ByteMask bytes =
      bits_within(line * kLineBytes, access.address, end_of(access.address, access.length));
  const uint64_t width = access.width == 0 ? kLineBytes : access.width;
  const uint64_t passes =
      std::max<uint64_t>(uint64_t{access.count} * access.width / access.length, 1);
  const uint64_t per_pass = (std::popcount(bytes) + width - 1) / width;
  return {access.agent, access.site, access.operation, bytes, passes * per_pass, passes};
}

}  // namespace

class Coherence::Caches {
 public:
  explicit Caches(const Processor& processor)
      : totals_{.processor = processor}, cores_(processor), last_level_(processor) {}

  Cost access(const Access& access) {
    cost_ = {};
    const Lines lines = lines_of(access.process, access.address, access.length);
    access.agent == kNic ? dma(access, lines) : run(access, lines);
    while (users_ > kFollowed) forget_one();
    return cost_;
  }

  void forget(Lines lines) {
    last_level_.drop(lines);
    for (auto line = first_of(lines); is_within(line, lines);) line = erase(line);
  }

  Sharing result() const {
    Sharing sharing = totals_;
    contention_.report(sharing);
    misses_.append_to(sharing.samples);
    hits_.append_to(sharing.samples);
    std::ranges::stable_sort(sharing.samples, {}, &Sample::time_ns);
    return sharing;
  }

 private:
  struct Followed {
    Line line;
    bool used_again = false;
    /// False once `contention_` has said that it does not, which spares most DMA a search.
    bool may_be_watched = true;
  };
  using Place = std::map<LineKey, Followed>::iterator;

  Place first_of(Lines lines) { return lines_.lower_bound({lines.process, lines.first}); }
  bool is_within(Place place, Lines lines) const {
    return place != lines_.end() && place->first < LineKey{lines.process, lines.end};
  }

  /// Of a run that is longer than all that is followed, only the end is taken line by line.
  void run(const Access& access, Lines lines) {
    const Lines head{lines.process, lines.first, lines.end - std::min(lines.size(), kFollowed)};
    uint64_t passed_over = head.size();
    auto place = first_of(lines);
    for (; is_within(place, head); ++place, --passed_over) touch_by_core(access, place);
    totals_.cores[raw(Source::kMemory)] += passed_over;
    totals_.cores[raw(Source::kL1)] += passed_over * (touch_of(access, head.end).accesses - 1);
    for (uint64_t number = head.end; number < lines.end; ++number, ++place) {
      place = lines_.try_emplace(place, {lines.process, number});
      touch_by_core(access, place);
    }
  }

  void touch_by_core(const Access& access, Place place) {
    const Lines line{access.process, place->first.number, place->first.number + 1};
    const Touch touch = touch_of(access, line.first);
    const Outcome outcome = apply(touch, place);
    const Source source = outcome.source                ? *outcome.source
                          : last_level_.count(line) > 0 ? Source::kLastLevel
                                                        : Source::kMemory;
    if (!is_own_cache(source)) last_level_.add_for_core(line);
    note(access, place->first, touch, outcome, source);
  }

  [[gnu::flatten]] void dma(const Access& access, Lines lines) {
    Lines rest = lines;
    Touch touch{};
    for (auto place = first_of(lines); is_within(place, lines); ++place) {
      const uint64_t number = place->first.number;
      // Whole lines are all touched alike.
      if (~touch.bytes != 0 || number + 1 == lines.end) touch = touch_of(access, number);
      auto& [line, used_again, may_be_watched] = place->second;
      used_again = true;
      const bool repeats = line.repeat(touch);
      if (repeats && !may_be_watched) continue;
      const Outcome outcome = repeats ? Outcome{} : apply(touch, place);
      if (!outcome.source) {
        may_be_watched = contention_.note_unhindered(place->first, touch);
        continue;
      }
      dma_past_cores(access, {lines.process, rest.first, number});
      rest.first = number + 1;
      note(access, place->first, touch, outcome, *outcome.source);
      if (!touch.writes()) last_level_.add_for_core({lines.process, number, number + 1});
    }
    dma_past_cores(access, rest);
    if (access.operation != Operation::kLoad) last_level_.add_for_device(lines);
  }

  void dma_past_cores(const Access& access, Lines lines) {
    if (lines.size() == 0) return;
    const uint64_t cached = access.operation != Operation::kStore ? last_level_.count(lines)
                            : totals_.processor.device_bytes > 0  ? lines.size()
                                                                  : 0;
    totals_.nic[raw(Source::kLastLevel)] += cached;
    totals_.nic[raw(Source::kMemory)] += lines.size() - cached;
    cost_.source = 2 * cached > lines.size() ? Source::kLastLevel : Source::kMemory;
  }

  [[gnu::noinline]] Outcome apply(const Touch& touch, Place place) {
    auto& [line, used_again, may_be_watched] = place->second;
    may_be_watched = true;
    used_again = line.users() > 0;
    users_ -= line.users();
    const Outcome outcome = line.touch(touch, cores_);
    users_ += line.users();
    return outcome;
  }

  [[gnu::noinline]] void note(const Access& access, LineKey key, const Touch& touch,
                              const Outcome& outcome, Source source) {
    if (!totals_.processor.reports(source)) source = Source::kPeer;
    cost_.source = source;
    const uint64_t falsely = outcome.falsely ? outcome.bounces : 0;
    const uint64_t latency = totals_.processor.latency_ns(source);
    const Bounces bounces{outcome.bounces, falsely, outcome.bounces * latency, falsely * latency};
    cost_.bounces += bounces;
    totals_.bounces += bounces;
    if (bounces.falsely > 0 || (bounces.all > 0 && access.length <= kMaxSmall)) {
      contention_.watch(key);
    }
    contention_.note(key, touch, source, bounces, outcome.cause);

    const uint64_t address = key.number * kLineBytes + std::countr_zero(touch.bytes);
    const auto count = [&](Source from, uint64_t times) {
      (touch.agent == kNic ? totals_.nic : totals_.cores)[raw(from)] += times;
      (is_own_cache(from) ? hits_ : misses_)
          .add({access.time_ns, address, 1, touch.site, key.process, touch.agent, touch.operation,
                from},
               times);
    };
    const uint64_t firsts = std::max<uint64_t>(outcome.bounces, 1);
    count(source, firsts);
    count(Source::kL1, touch.accesses - firsts);
  }

  /// A hand goes round the lines, and spares those used since it last came by.
  void forget_one() {
    for (;; ++hand_) {
      if (hand_ == lines_.end()) hand_ = lines_.begin();
      if (!std::exchange(hand_->second.used_again, false)) break;
    }
    erase(hand_);
  }

  Place erase(Place place) {
    users_ -= place->second.line.users();
    if (hand_ == place) ++hand_;
    return lines_.erase(place);
  }

  Sharing totals_;
  Cores cores_;
  LastLevel last_level_;
  std::map<LineKey, Followed> lines_;
  Place hand_ = lines_.end();
  uint64_t users_ = 0;
  Contention contention_;
  Sampler hits_{kSampledHits};
  Sampler misses_{kSampledMisses};
  Cost cost_;  ///< Of the access under way.
};

Coherence::Coherence(const Processor& processor) : caches_(std::make_unique<Caches>(processor)) {}
Coherence::~Coherence() = default;

Cost Coherence::access(const Access& access) {
  if (end_of(access.address, access.length) == access.address) return {};
  return caches_->access(access);
}

void Coherence::forget(trace::Pid process, uint64_t address, uint64_t length) {
  if (end_of(address, length) > address) caches_->forget(lines_of(process, address, length));
}

Sharing Coherence::result() const { return caches_->result(); }

}  // namespace verbatim::model::host
