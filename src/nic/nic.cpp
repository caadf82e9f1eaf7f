#include "nic/nic.h"

#include "nic/fault_selection.h"
#include "nic/tap.h"
#include "trace/writer.h"

namespace verbatim::nic {
namespace {

// Only the entries that are used take memory.
constexpr CacheGeometry kQpCache{1U << 16, 4};
constexpr CacheGeometry kRegionCache{1U << 18, 4};

/// A context whose owner has gone is absent. Any other failure to fetch it may pass.
template <class Fetch>
auto unless_owner_has_gone(Fetch fetch) {
  return [fetch](ContextId id) -> decltype(fetch(id)) {
    try {
      return fetch(id);
    } catch (const Error& error) {
      if (error.code() == ESRCH || error.code() == ECONNRESET) return std::nullopt;
      throw;
    }
  };
}

}  // namespace

Nic::Nic(HostMemory& host_memory, fabric::ProcessId process, BrokerPort& port)
    : memory(host_memory),
      keys(memory.keys),
      self(process),
      broker(port),
      peers(port),
      qps(memory.coherence, self, kQpCache, memory.processes[self].cache,
          unless_owner_has_gone([this](ContextId id) { return fetch_qp(id); })),
      regions(memory.coherence, self, kRegionCache, memory.processes[self].cache,
              unless_owner_has_gone([this](ContextId id) { return fetch_region(id); })),
      departures_seen_(memory.processes.departures.load()) {}

std::optional<QpView> Nic::fetch_qp(ContextId id) {
  const QpContext& context = memory.qp_context(id);
  if (context.transport == Transport::kNone) return std::nullopt;
  tidy();

  QpView view{};
  view.context = context;
  view.faulted = memory.faults.any(
      [&](const fabric::FaultRule& rule) { return concerns(memory, rule, context); });
  view.captured = is_captured(memory, context);
  const bool hostile = context.seed != 0;
  view.express = !hostile && !context.path.wire && !memory.coherence.readers_fence &&
                 !view.faulted && !view.captured && !trace::follows_requests();
  view.one_cq = context.send_cq.subject == context.receive_cq.subject;
  view.takers = context.transport == Transport::kRc && context.srq_subject == Subject{}
                    ? ReceiveRing::Takers::kOne
                    : ReceiveRing::Takers::kMany;
  view.guard = &memory.coherence.guard(id);
  view.liveness = &memory.processes[context.owner].liveness;
  auto* mapping = view.mappings.begin();
  const auto map = [&](uint64_t offset, uint64_t bytes) {
    return (*mapping++ = peers.map(context.owner, {offset, offset + bytes})).get();
  };
  const auto map_cq = [&](const CqPlace& cq) {
    if (cq.entries == 0) return CompletionRing{};
    return CompletionRing{map(cq.offset, CompletionRing::bytes_for(cq)), cq};
  };
  view.block = reinterpret_cast<QpBlock*>(
      map(context.block_offset, QpBlock::bytes_for(context.transport, hostile)));
  if (hostile) view.hostility = view.block->hostility(context.transport);
  if (const RingPlace& queue = context.send_queue; queue.entries != 0) {
    view.sends = {map(queue.offset, SendRing::bytes_for(queue)), queue};
  }
  if (context.path.wire) view.wire = map(context.wire.begin, context.wire.size());
  view.send_cq = map_cq(context.send_cq);
  view.receive_cq = map_cq(context.receive_cq);
  if (const RingPlace& queue = context.receive_queue; queue.entries != 0) {
    view.receives = {map(queue.offset, ReceiveRing::bytes_for(queue)), queue};
  }
  return view;
}

std::optional<Region> Nic::fetch_region(ContextId id) {
  const MemoryContext& context = memory.memory_context(id);
  if (context.kind == MemoryKind::kNone) return std::nullopt;
  Region region{nullptr, context, &memory.coherence.guard(id), -1, context.owner == self, {}};
  if (context.kind != MemoryKind::kRegion) return region;
  tidy();

  if (context.route == Route::kMainStack && region.own) {
    region.bytes = reinterpret_cast<std::byte*>(context.location);
    return region;
  }
  if (context.route == Route::kShared || context.route == Route::kDeviceMemory) {
    try {
      auto bytes = peers.map(context.owner, {context.location, context.location + context.length});
      region.bytes = bytes.get();
      region.resource = std::move(bytes);
      return region;
    } catch (const Error&) {
      // With no room to map shared pages, the kernel still reaches them.
      if (context.route == Route::kDeviceMemory) throw;
    }
  }
  auto descriptor = peers.descriptor(context.owner, fabric::Handle::kMemory);
  region.memory_fd = descriptor->get();
  region.resource = std::move(descriptor);
  return region;
}

void Nic::tidy() {
  const uint32_t departures = memory.processes.departures;
  const bool over_budget = peers.over_budget();
  if (departures_seen_.exchange(departures) == departures && !over_budget) return;
  peers.forget_recent();
  qps.sweep(!over_budget);
  regions.sweep(!over_budget);
}

void Nic::raise(const QpContext& qp, ibv_event_type type, Subject subject) {
  peers.post(qp.owner, qp.events, {type, raw(subject)});
}

void Nic::ask_agent(fabric::ProcessId process, AgentTask task, uint32_t subject) {
  peers.post(process, fabric::Handle::kAgent, {raw(task), subject});
}

void Nic::watch(const QpView& qp) {
  if (!qp.block->send.watched) broker.watch(qp.context.number);
}

}  // namespace verbatim::nic
