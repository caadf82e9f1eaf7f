#include "model/replay/tally.h"

#include <algorithm>

#include "os/likely.h"

namespace verbatim::model::replay {
namespace {

constexpr size_t kMaxIntervals = 256;
constexpr size_t kMaxWords = 1 << 16;

double nanoseconds(Picoseconds time) { return static_cast<double>(time) / kNanosecond; }

void add(Profile::Lookups& sum, const Profile::Lookups& more) {
  sum.hits += more.hits;
  sum.misses += more.misses;
  sum.merges += more.merges;
  sum.stall_ns += more.stall_ns;
}

template <class Row, class Cost>
void keep_costliest(std::vector<Row>& rows, size_t count, Cost cost) {
  std::erase_if(rows, [&](const Row& row) { return cost(row) == decltype(cost(row)){}; });
  std::ranges::stable_sort(rows, std::greater(), cost);
  if (rows.size() > count) rows.resize(count);
}

template <class Row>
void keep_most_stalled(std::vector<Row>& rows) {
  keep_costliest(rows, Profile::kMaxRows, [](const Row& row) {
    return std::pair(row.lookups.stall_ns, row.lookups.total());
  });
}

template <class Row>
Row& grown_to(std::vector<Row>& rows, size_t index) {
  if (index >= rows.size()) rows.resize(index + 1);
  return rows[index];
}

template <class Row>
void replace(Row& place, const Row& row, std::vector<Row>& past) {
  if (place.lookups.total() > 0) past.push_back(place);
  if (past.size() >= 8 * Profile::kMaxRows) keep_most_stalled(past);
  place = row;
}

uint64_t key_of(const Profile::Atomic& word) {
  return trace::mix(raw(word.process)) ^ word.address;
}

std::vector<Profile::Interval> halved(const std::vector<Profile::Interval>& timeline) {
  std::vector<Profile::Interval> merged((timeline.size() + 1) / 2);
  for (size_t index = 0; const Profile::Interval& half : timeline) {
    Profile::Interval& whole = merged[index++ / 2];
    whole.requests += half.requests;
    whole.clears += half.clears;
    for (size_t type = 0; type < kContextTypes; ++type)
      add(whole.lookups[type], half.lookups[type]);
  }
  return merged;
}

}  // namespace

Tally::Adapter& Tally::adapter(AdapterId id) { return grown_to(adapters_, raw(id)); }

void Tally::name(AdapterId on, QpId id, const Profile::Qp& qp) {
  replace(grown_to(adapter(on).qps, raw(id)), qp, past_qps_);
  ++sites_[raw(qp.created)].blame[raw(ContextType::kQpc)].objects;
}

void Tally::name(AdapterId on, CqId id, Profile::Site created) {
  grown_to(adapter(on).cqs, raw(id)) = created;
  ++sites_[raw(created)].blame[raw(ContextType::kCqc)].objects;
}

void Tally::name(AdapterId on, RegionId id, const Profile::Region& region) {
  replace(grown_to(adapter(on).regions, raw(id)), region, past_regions_);
  ++sites_[raw(region.registered)].blame[raw(ContextType::kMpt)].objects;
}

Profile::Interval& Tally::interval(Picoseconds at) {
  if (UNLIKELY(at >= timeline_end_)) extend_timeline(at);
  return timeline_[at >> interval_shift_];
}

/// When time outgrows the timeline, neighbours are merged and the interval doubles.
[[gnu::noinline]] void Tally::extend_timeline(Picoseconds to) {
  for (; to >> interval_shift_ >= Picoseconds{kMaxIntervals}; ++interval_shift_) {
    timeline_ = halved(timeline_);
  }
  grown_to(timeline_, to >> interval_shift_);
  timeline_end_ = std::ssize(timeline_) << interval_shift_;
}

void Tally::for_each_sum(const Request& request, const Lookup& lookup, auto add_to) {
  const End& end = *lookup.end;
  Adapter& owner = adapters_[raw(end.adapter)];
  if (lookup.type >= ContextType::kMpt) add_to(owner.regions[raw(end.region)].lookups);
  add_to(owner.qps[raw(end.qp)].lookups);
  add_to(sites_[raw(Tag::of(request.origin).site)].calls.lookups);
  add_to(interval(lookup.at).lookups[raw(lookup.type)]);
}

[[gnu::flatten]] void Tally::looked_up(const Request& request, const Lookup& lookup) {
  if (lookup.outcome != Outcome::kHit || lookup.stall != 0) return waited(request, lookup);
  for_each_sum(request, lookup, [](Profile::Lookups& sum) { ++sum.hits; });
}

[[gnu::noinline]] void Tally::waited(const Request& request, const Lookup& lookup) {
  const Profile::Lookups one{lookup.outcome == Outcome::kHit, lookup.outcome == Outcome::kMiss,
                             lookup.outcome == Outcome::kMerge, nanoseconds(lookup.stall)};
  for_each_sum(request, lookup, [&](Profile::Lookups& sum) { add(sum, one); });
  const End& end = *lookup.end;
  const Adapter& owner = adapters_[raw(end.adapter)];
  const size_t type = raw(lookup.type);
  const Profile::Site made = lookup.type == ContextType::kQpc ? owner.qps[raw(end.qp)].created
                             : lookup.type == ContextType::kCqc
                                 ? owner.cqs[raw(end.cq)]
                                 : owner.regions[raw(end.region)].registered;
  sites_[raw(Tag::of(request.origin).site)].blame[type].suffered_ns += one.stall_ns;
  sites_[raw(made)].blame[type].caused_ns += one.stall_ns;
}

void Tally::cleared(const Change& change, Picoseconds /*begin*/, Picoseconds end) {
  SiteRow& site = sites_[raw(Tag::of(change.origin).site)];
  ++site.clears;
  site.deregistrations += change.type == ContextType::kMpt ? 1 : 0;
  ++interval(end).clears;
}

void Tally::locked(const Request& request, Picoseconds wait) {
  if (words_.size() >= kMaxWords) {
    const std::vector<Profile::Atomic> kept = hottest_words(kMaxWords / 2);
    words_.clear();
    for (const Profile::Atomic& word : kept) words_[key_of(word)] = {word, 1};
  }
  const End& end = request.remote;
  const Profile::Atomic first{adapters_[raw(end.adapter)].qps[raw(end.qp)].process, end.address,
                              Tag::of(request.origin).site};
  auto& [word, lead] = words_.try_emplace(key_of(first), Word{first}).first->second;
  ++word.operations;
  word.wait_ns += nanoseconds(wait);
  if (lead == 0) word.site = first.site;
  word.site == first.site ? ++lead : --lead;
}

void Tally::finished(const Request& request, Picoseconds /*posted*/, Picoseconds at) {
  const Tag tag = Tag::of(request.origin);
  SiteRow& site = sites_[raw(tag.site)];
  site.calls.bytes += request.bytes;
  if (!tag.ends) return;
  ++site.calls.requests;
  site.doorbells += request.rings_doorbell ? 1 : 0;
  ++interval(at).requests;
  for (const End* end : {&request.local, &request.remote}) {
    ++adapters_[raw(end->adapter)].qps[raw(end->qp)].requests;
  }
}

std::vector<Profile::Atomic> Tally::hottest_words(size_t count) const {
  std::vector<Profile::Atomic> words;
  words.reserve(words_.size());
  for (const auto& [key, word] : words_) words.push_back(word.atomic);
  keep_costliest(words, count, [](const Profile::Atomic& word) {
    return std::tuple(word.wait_ns, word.operations, word.address);
  });
  return words;
}

void Tally::write_to(Profile& profile) {
  profile.qps = past_qps_;
  profile.regions = past_regions_;
  for (const Adapter& one : adapters_) {
    profile.qps.insert(profile.qps.end(), one.qps.begin(), one.qps.end());
    profile.regions.insert(profile.regions.end(), one.regions.begin(), one.regions.end());
  }
  for (size_t index = 0; index < sites_.size(); ++index) {
    const SiteRow& row = sites_[index];
    profile.sites.emplace_back(row.calls).site = Profile::Site{index};
    profile.clear_sites.push_back({Profile::Site{index}, row.clears});
    profile.clears += row.clears;
    profile.qp_count += row.blame[raw(ContextType::kQpc)].objects;
    profile.region_count += row.blame[raw(ContextType::kMpt)].objects;
  }
  keep_most_stalled(profile.qps);
  keep_most_stalled(profile.regions);
  keep_most_stalled(profile.sites);
  keep_costliest(profile.clear_sites, Profile::kMaxRows,
                 [](const Profile::Clears& row) { return row.count; });
  profile.atomics = hottest_words(Profile::kMaxRows);
  profile.timeline = timeline_;
  profile.interval_ns = nanoseconds(Picoseconds{1} << interval_shift_);
  // With only a few requests in each interval, a chart would show nothing but rounding.
  const auto is_sparse = [](const Profile::Interval& step) { return step.requests < 50; };
  while (profile.timeline.size() > 32 && std::ranges::all_of(profile.timeline, is_sparse)) {
    profile.timeline = halved(profile.timeline);
    profile.interval_ns *= 2;
  }
  for (const Profile::Interval& step : timeline_) {
    for (size_t type = 0; type < kContextTypes; ++type)
      add(profile.contexts[type], step.lookups[type]);
  }
}

Profile::Site Tally::most(ContextType type, double Blame::*what) const {
  return most([&](const SiteRow& row) { return row.blame[raw(type)].*what; });
}

Profile::Site Tally::most_doorbells() const {
  return most([](const SiteRow& row) { return static_cast<double>(row.doorbells); });
}

Profile::Site Tally::most_deregistrations() const {
  return most([](const SiteRow& row) { return static_cast<double>(row.deregistrations); });
}

Profile::Site Tally::most(os::FunctionRef<double(const SiteRow&)> measure) const {
  const auto best = std::ranges::max_element(sites_.begin() + 1, sites_.end(), {}, measure);
  return Profile::Site(best != sites_.end() && measure(*best) > 0 ? best - sites_.begin() : 0);
}

}  // namespace verbatim::model::replay
