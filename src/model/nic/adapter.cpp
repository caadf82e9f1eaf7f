#include "model/nic/adapter.h"

#include "os/error.h"

namespace verbatim::model {
namespace {

auto for_each_type(Surroundings around) { return std::tuple(around, around, around, around); }

}  // namespace

Adapter::Adapter(const NicSpec& nic, Calendar& calendar)
    : pcie(nic.pcie),
      link_out(nic.link.gbps),
      link_in(nic.link.gbps),
      wqes(nic.wqe.slots),
      caches(for_each_type({nic, calendar, pcie, pipeline})) {}

void Adapter::introduce(ContextType type, uint32_t number) {
  require(number < kMaxObjects, "the model takes at most 16777216 QPs, CQs or regions");
  while (host(type).size() <= number) host(type).push_back({new_version()});
  for_each_cache([&](auto& cache) { cache.find_contexts_in(host(cache.kHolds)); });
  while (qps.size() * kQpsInBlock < host(ContextType::kQpc).size()) {
    qps.push_back(std::make_unique<std::array<QueuePair, kQpsInBlock>>());
  }
}

HostContext& Adapter::change(ContextType type, uint32_t number) {
  for_each_cache([&](auto& cache) {
    if (table_of(cache.kHolds) == table_of(type)) cache.note_change(number);
  });
  return host(type)[number];
}

AdapterTotals Adapter::totals_at(Picoseconds now, Picoseconds elapsed) {
  AdapterTotals totals = counts;
  const auto note = [&](Resource resource, const Server& server) {
    totals.note(resource, double(server.busy_until(now)) / elapsed);
  };
  for_each_cache([&](const auto& cache) {
    totals.caches[raw(cache.kHolds)] = cache.totals_so_far();
    totals.note(Resource{raw(cache.kHolds)}, cache.utilisation(elapsed));
  });
  note(Resource::kPipeline, pipeline);
  note(Resource::kPcieToHost, pcie.to_host);
  note(Resource::kPcieToNic, pcie.to_nic);
  note(Resource::kPcieReads, pcie.tags);
  note(Resource::kLinkOut, link_out);
  note(Resource::kLinkIn, link_in);
  for (const Server& lock : locks) note(Resource::kAtomicLock, lock);
  for (const auto& block : qps) {
    for (const QueuePair& one : *block) note(Resource::kOneQp, one.unit);
  }
  return totals;
}

void Adapter::reset_totals(Picoseconds now) {
  counts = {};
  for_each_cache([](auto& cache) { cache.reset_totals(); });
  for (Server* server : std::initializer_list<Server*>{&pipeline, &pcie.to_host, &pcie.to_nic,
                                                       &pcie.tags, &link_out, &link_in}) {
    server->reset(now);
  }
  for (Server& lock : locks) lock.reset(now);
  for (const auto& block : qps) {
    for (QueuePair& one : *block) one.unit.reset(now);
  }
}

}  // namespace verbatim::model
