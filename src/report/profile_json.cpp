#include "model/nic/totals.h"
#include "report/json_parts.h"
#include "report/profile_summary.h"

namespace verbatim::report {
namespace {

namespace host = model::host;
using model::Profile;

constexpr int kSummaryVersion = 1;

class Summary {
 public:
  explicit Summary(const Profile& profile) : profile_(profile) {}

  Json whole() const {
    const Profile& p = profile_;
    return {
        {"version", kSummaryVersion},
        {"modelled", true},
        {"command", p.command},
        {"nic", p.nic},
        {"cpu", p.cpu_observed ? Json(p.sharing.processor.name) : Json()},
        {"warnings", p.warnings},
        {"bottleneck", {{"resource", p.limit}, {"sentence", p.bottleneck}}},
        {"advice", of(p.advice)},
        {"minor", of(p.minor)},
        {"requests", p.requests},
        {"bytes", p.bytes},
        {"duration_ns", p.duration_ns},
        {"mops", p.mops()},
        {"clears", p.clears},
        {"in_use", {{"adapters", p.adapters}, {"qps", p.qp_count}, {"regions", p.region_count}}},
        {"replays", p.replays},
        {"contexts", of(p.contexts)},
        {"qps", of(p.qps)},
        {"regions", of(p.regions)},
        {"sites", of(p.sites)},
        {"clear_sites", of(p.clear_sites)},
        {"atomics", of(p.atomics)},
        {"coherence", p.cpu_observed ? of(p.sharing) : Json()},
        {"cache_sizes", of(p.cache_sizes)},
        {"timeline", {{"interval_ns", p.interval_ns}, {"intervals", of(p.timeline)}}}};
  }

 private:
  template <class Row>
  Json of(const std::vector<Row>& rows) const {
    return array_of(rows, [this](const Row& row) { return of(row); });
  }

  template <class Value>
  Json of(const Profile::ByContext<Value>& values) const {
    Json object;
    for (size_t type = 0; type < values.size(); ++type) {
      object[std::string(name_of(model::ContextType(type)))] = of(values[type]);
    }
    return object;
  }

  static Json of(uint64_t count) { return count; }
  static Json of(double ratio) { return ratio; }

  Json of(Profile::Site site) const {
    const Frame* own = trace::culprit_of(profile_.frames(site));
    if (own == nullptr) return nullptr;
    Json place = plain_frame(*own);
    place["frames"] = array_of(profile_.frames(site), plain_frame);
    return place;
  }

  Json of(trace::Pid process) const {
    const auto program = profile_.programs.find(process);
    if (program == profile_.programs.end()) return nullptr;
    return {{"pid", raw(process)}, {"program", program->second}};
  }

  static Json of(const Profile::Lookups& lookups) {
    return {{"hits", lookups.hits},
            {"misses", lookups.misses},
            {"merges", lookups.merges},
            {"stall_ns", lookups.stall_ns}};
  }

  Json of(const Profile::Advice& advice) const {
    return {{"name", advice.name},
            {"problem", advice.problem},
            {"remedy", advice.remedy},
            {"gain", advice.gain},
            {"after_others", advice.after_others},
            {"site", of(advice.site)},
            {"suffers", of(advice.suffers)}};
  }

  Json of(const Profile::Qp& qp) const {
    return {{"number", raw(qp.number)},
            {"process", of(qp.process)},
            {"requests", qp.requests},
            {"lookups", of(qp.lookups)},
            {"site", of(qp.created)}};
  }

  Json of(const Profile::Region& region) const {
    return {{"rkey", raw(region.key)},       {"process", of(region.process)},
            {"bytes", region.bytes},         {"page_bytes", region.page_bytes},
            {"lookups", of(region.lookups)}, {"site", of(region.registered)}};
  }

  Json of(const Profile::CallSite& calls) const {
    return {{"requests", calls.requests},
            {"bytes", calls.bytes},
            {"lookups", of(calls.lookups)},
            {"site", of(calls.site)}};
  }

  Json of(const Profile::Clears& clears) const {
    return {{"count", clears.count}, {"site", of(clears.site)}};
  }

  Json of(const Profile::Atomic& word) const {
    return {{"process", of(word.process)},
            {"address", hex(word.address)},
            {"operations", word.operations},
            {"wait_ns", word.wait_ns},
            {"site", of(word.site)}};
  }

  Json of(const Profile::CacheSize& size) const {
    return {{"scale", size.scale},
            {"entries", of(size.entries)},
            {"miss_ratio", of(size.miss_ratio)},
            {"mops", size.mops}};
  }

  Json of(const Profile::Interval& interval) const {
    return {{"requests", interval.requests},
            {"clears", interval.clears},
            {"contexts", of(interval.lookups)}};
  }

  /// Has no entry for a source that the processor cannot report.
  Json of(const std::array<uint64_t, host::kSources>& counts) const {
    Json object;
    for (size_t source = 0; source < counts.size(); ++source) {
      if (!profile_.sharing.processor.reports(host::Source(source))) continue;
      object[std::string(host::kSourceNames[source])] = counts[source];
    }
    return object;
  }

  static Json of(const host::Bounces& bounces) {
    return {{"all", bounces.all},
            {"false", bounces.falsely},
            {"stall_ns", bounces.stall_ns},
            {"false_stall_ns", bounces.false_stall_ns}};
  }

  Json of(const host::Party& party) const {
    return {{"thread", party.agent == host::kNic ? Json() : Json(raw(party.agent))},
            {"operation", host::kOperationNames[party.operation]},
            {"byte_mask", hex(party.bytes)},
            {"accesses", party.accesses},
            {"suffered", of(party.suffered)},
            {"caused", of(party.caused)},
            {"site", of(party.site)}};
  }

  Json of(const host::ContendedLine& line) const {
    return {{"process", of(line.process)},
            {"address", hex(line.address)},
            {"false_sharing", line.bounces.is_false_sharing()},
            {"bounces", of(line.bounces)},
            {"sources", of(line.sources)},
            {"parties", of(line.parties)}};
  }

  Json of(const host::Sharing& sharing) const {
    return {{"sources", {{"cores", of(sharing.cores)}, {"nic", of(sharing.nic)}}},
            {"bounces", of(sharing.bounces)},
            {"lines", of(sharing.lines)}};
  }

  const Profile& profile_;
};

}  // namespace

std::string as_json(const Profile& profile) { return written(Summary(profile).whole()); }

}  // namespace verbatim::report
