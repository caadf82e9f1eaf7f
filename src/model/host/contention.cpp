#include "model/host/contention.h"

#include <algorithm>
#include <tuple>

#include "ib/numbers.h"

namespace verbatim::model::host {
namespace {

constexpr size_t kCountedLines = 8192;
constexpr size_t kReportedLines = 32;
constexpr size_t kMaxParties = 32;

/// `Involved` is a Party or a ContendedSite.
template <class Involved>
auto harm_of(const Involved& one) {
  const Bounces bounces = Bounces(one.suffered) += one.caused;
  return std::pair(bounces.false_stall_ns, bounces.stall_ns);
}

/// No two lines are equal in this, so the result does not depend on the order of a hash table.
auto rank_of(const ContendedLine& line) {
  const bool matters = line.bounces.is_false_sharing();
  return std::tuple(matters ? line.bounces.false_stall_ns : 0, line.bounces.stall_ns,
                    ~raw(line.process), ~line.address);
}

/// A full list gives up its least involved party, so that a late offender still gets in.
[[gnu::noinline]] Party& party_of(ContendedLine& line, const Touch& touch) {
  auto party = std::ranges::find_if(line.parties, [&](const Party& one) {
    return one.agent == touch.agent && one.site == touch.site && one.operation == touch.operation;
  });
  if (party == line.parties.end()) {
    if (line.parties.size() == kMaxParties) {
      line.parties.erase(std::ranges::min_element(line.parties, {}, harm_of<Party>));
    }
    party = line.parties.insert(line.parties.end(), {touch.agent, touch.site, touch.operation});
  }
  party->bytes |= touch.bytes;
  return *party;
}

}  // namespace

size_t Contention::Hash::operator()(LineKey key) const noexcept {
  return key.number + trace::mix(raw(key.process));
}

ContendedSite& Contention::site_of(const Touch& touch) {
  const ContendedSite fresh{touch.site, touch.agent == kNic, touch.operation};
  return sites_.try_emplace({fresh.site, fresh.by_nic, fresh.operation}, fresh).first->second;
}

void Contention::watch(LineKey key) {
  if (lines_.size() == kCountedLines && !lines_.contains(key)) forget_milder_half();
  lines_.try_emplace(key, ContendedLine{key.process, key.number * kLineBytes});
}

void Contention::note(LineKey key, const Touch& touch, Source source, const Bounces& bounces,
                      const std::optional<Touch>& cause) {
  if (bounces.all > 0) site_of(touch).suffered += bounces;
  if (cause) site_of(*cause).caused += bounces;
  const auto watched = lines_.find(key);
  if (watched == lines_.end()) return;
  ContendedLine& line = watched->second;
  line.bounces += bounces;
  line.sources[raw(source)] += bounces.all;
  Party& party = party_of(line, touch);
  party.accesses += touch.accesses;
  party.suffered += bounces;
  if (cause) {
    Party& writer = party_of(line, *cause);
    writer.accesses = std::max(writer.accesses, cause->accesses);
    writer.caused += bounces;
  }
}

bool Contention::note_unhindered(LineKey key, const Touch& touch) {
  const auto watched = lines_.find(key);
  if (watched == lines_.end()) return false;
  party_of(watched->second, touch).accesses += touch.accesses;
  return true;
}

void Contention::forget_milder_half() {
  std::vector<decltype(rank_of({}))> ranks;
  ranks.reserve(lines_.size());
  for (const auto& [key, line] : lines_) ranks.push_back(rank_of(line));
  const auto median = ranks.begin() + std::ssize(ranks) / 2;
  std::ranges::nth_element(ranks, median);
  std::erase_if(lines_, [&](const auto& entry) { return rank_of(entry.second) < *median; });
}

void Contention::report(Sharing& sharing) const {
  for (const auto& [key, line] : lines_) sharing.lines.push_back(line);
  std::ranges::sort(sharing.lines, std::greater(), rank_of);
  if (sharing.lines.size() > kReportedLines) sharing.lines.resize(kReportedLines);
  for (ContendedLine& line : sharing.lines) {
    std::ranges::stable_sort(line.parties, std::greater(), harm_of<Party>);
  }
  for (const auto& [key, site] : sites_) sharing.sites.push_back(site);
  std::ranges::stable_sort(sharing.sites, std::greater(), harm_of<ContendedSite>);
}

}  // namespace verbatim::model::host
