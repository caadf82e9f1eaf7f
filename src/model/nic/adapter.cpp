#include "model/nic/adapter.h"

#include "os/error.h"

namespace verbatim::model {
namespace {

template <size_t... kTypes>
std::array<TimedCache, kContextTypes> make_caches(const NicSpec& nic,
                                                  TimedCache::Surroundings around,
                                                  std::index_sequence<kTypes...>) {
  return {TimedCache(nic, ContextType(kTypes), nic.caches[kTypes], around)...};
}

}  // namespace

Adapter::Adapter(const NicSpec& nic, Calendar& calendar, bool watched)
    : pcie(nic.pcie),
      link_out(nic.link.gbps),
      link_in(nic.link.gbps),
      wqes(nic.wqe.slots),
      caches(make_caches(nic, {calendar, pcie, pipeline, watched},
                         std::make_index_sequence<kContextTypes>())) {}

[[gnu::noinline]] void Adapter::add_contexts(ContextType type, uint32_t highest) {
  require(highest < kMaxObjects, "the model takes at most 16777216 QPs, CQs or regions");
  while (host(type).size() <= highest) host(type).push_back({new_version()});
  known[table_of(type)] = highest + 1;
  for (size_t each = 0; each < kContextTypes; ++each) {
    caches[each].find_contexts_at(host(ContextType(each)).data());
  }
  while (qps.size() < host(ContextType::kQpc).size()) qps.push_back(std::make_unique<QueuePair>());
}

HostContext& Adapter::change(ContextType type, uint32_t number) {
  for (size_t each = 0; each < kContextTypes; ++each) {
    if (table_of(ContextType(each)) == table_of(type)) caches[each].note_change(number);
  }
  return host(type)[number];
}

AdapterTotals Adapter::totals_at(Picoseconds now, Picoseconds elapsed) const {
  AdapterTotals totals = counts;
  const auto note = [&](Resource resource, const Server& server) {
    totals.note(resource, double(server.busy_until(now)) / elapsed);
  };
  for (size_t type = 0; type < kContextTypes; ++type) {
    totals.caches[type] = caches[type].totals;
    totals.note(Resource(type), caches[type].utilisation(elapsed));
  }
  note(Resource::kPipeline, pipeline);
  note(Resource::kPcieToHost, pcie.to_host);
  note(Resource::kPcieToNic, pcie.to_nic);
  note(Resource::kPcieReads, pcie.tags);
  note(Resource::kLinkOut, link_out);
  note(Resource::kLinkIn, link_in);
  for (const Server& lock : locks) note(Resource::kAtomicLock, lock);
  for (const auto& qp : qps) note(Resource::kOneQp, qp->unit);
  return totals;
}

void Adapter::reset_totals(Picoseconds now) {
  counts = {};
  for (TimedCache& one : caches) one.reset_totals();
  for (Server* server : std::initializer_list<Server*>{&pipeline, &pcie.to_host, &pcie.to_nic,
                                                       &pcie.tags, &link_out, &link_in}) {
    server->reset(now);
  }
  for (Server& lock : locks) lock.reset(now);
  for (const auto& qp : qps) qp->unit.reset(now);
}

}  // namespace verbatim::model
