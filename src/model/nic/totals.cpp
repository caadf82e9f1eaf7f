#include "model/nic/totals.h"

#include <algorithm>

namespace verbatim::model {
namespace {

struct ResourceText {
  std::string_view name;
  std::string_view phrase;
};

constexpr std::array<ResourceText, kResources + 1> kResourceTexts{{
    {"qpc_misses", "misses on QP contexts"},
    {"cqc_misses", "misses on CQ contexts"},
    {"mpt_misses", "misses on regions' protection entries"},
    {"mtt_misses", "misses on page translations"},
    {"pipeline", "the NIC's pipeline"},
    {"pcie_to_host", "PCIe bandwidth toward the host"},
    {"pcie_to_nic", "PCIe bandwidth toward the NIC"},
    {"pcie_reads", "the number of outstanding PCIe reads"},
    {"link_out", "the outgoing link"},
    {"link_in", "the incoming link"},
    {"atomic_lock", "one lock of the atomic unit"},
    {"one_qp", "one QP, which starts its requests one at a time"},
    {"clears", "waiting for Clears"},
    {"processor", "the posting thread"},
    {"latency", "latency, with too few requests outstanding to fill anything"},
}};

/// A closed loop with random arrivals leaves even its bottleneck idle at times.
constexpr double kFull = 0.8;
/// A full pipeline is blamed on a cache whose misses take this much of it.
constexpr double kMissShare = 0.2;

}  // namespace

void AdapterTotals::note(Resource resource, double share) {
  double& most = utilisation[raw(resource)];
  most = std::clamp(share, most, 1.0);
}

uint64_t Totals::requests() const {
  uint64_t sum = 0;
  for (const AdapterTotals& adapter : adapters) sum += adapter.requests;
  return sum;
}

CacheTotals Totals::cache(ContextType type) const {
  CacheTotals sum;
  for (const AdapterTotals& adapter : adapters) {
    const CacheTotals& one = adapter.caches[raw(type)];
    sum.hits += one.hits;
    sum.misses += one.misses;
    sum.merges += one.merges;
    sum.write_backs += one.write_backs;
    sum.stale_reads += one.stale_reads;
    sum.stall += one.stall;
    sum.pipeline += one.pipeline;
    sum.was_full |= one.was_full;
  }
  return sum;
}

bool Totals::filled_a_cache() const {
  return std::ranges::any_of(adapters, [](const AdapterTotals& adapter) {
    return std::ranges::any_of(adapter.caches, &CacheTotals::was_full);
  });
}

Bottleneck Totals::bottleneck() const {
  Bottleneck worst{Resource::kLatency, AdapterId{}, 0};
  for (size_t index = 0; index < adapters.size(); ++index) {
    const auto& all = adapters[index].utilisation;
    const auto* most = std::ranges::max_element(all);
    if (*most > worst.utilisation) worst = {Resource(most - all.begin()), AdapterId(index), *most};
  }
  if (worst.utilisation < kFull) worst.resource = Resource::kLatency;
  if (worst.resource == Resource::kPipeline) {
    const auto& caches = adapters[raw(worst.adapter)].caches;
    const auto* most = std::ranges::max_element(caches, {}, &CacheTotals::pipeline);
    if (most->pipeline >= kMissShare * elapsed) worst.resource = Resource(most - caches.begin());
  }
  return worst;
}

std::string_view name_of(ContextType type) { return kResourceTexts[raw(type)].name.substr(0, 3); }
std::string_view name_of(Resource resource) { return kResourceTexts[raw(resource)].name; }
std::string_view describe(Resource resource) { return kResourceTexts[raw(resource)].phrase; }

}  // namespace verbatim::model
