#include "broker/ledger.h"

#include "link/wire/connection.h"

namespace verbatim::broker {
namespace {

using fabric::ProcessId;
using nic::HostMemory;
using nic::Snapshot;

constexpr std::chrono::seconds kRefreshPeriod{1};

}  // namespace

Ledger::Ledger(EventLoop& loop, nic::Nic& nic, nic::Reader& reader, SubnetKeeper& subnet)
    : nic_(nic),
      memory_(nic.memory),
      reader_(reader),
      subnet_(subnet),
      refresh_timer_(loop, [this] { refresh_counters(); }) {}

void Ledger::collect(ProcessId process, std::vector<Snapshot::Qp>* seen) {
  memory_.for_each_qp_place(process, [&](nic::ContextId id) {
    // A place that has never been used may have no page, and reading would give it one.
    if (memory_.coherence.guard(id).version == 0) return;
    const nic::QpContext& context = memory_.qp_context(id);
    Snapshot::Qp record{context.number, context.peer, context.owner, context.transport};
    if (record.transport == Transport::kNone || record.transport == Transport::kXrcSrq) return;
    if (context.path.wire) record.elsewhere = context.path.header.destination;
    look_at(id, record);
    if (seen != nullptr && record.number != QpNumber{} && present_.contains(record.owner)) {
      seen->push_back(record);
    }
  });
}

void Ledger::look_at(nic::ContextId id, Snapshot::Qp& record) {
  record.state = memory_.coherence.guard(id).live;
  if (record.state < IBV_QPS_RTS) {
    record.sent.emplace();
    return;
  }
  nic::Pipeline pipeline(nic_, reader_);
  const nic::Pinned<nic::QpView> qp = nic_.qps.pin(pipeline.pass, id);
  // A QP that is being changed is left for the next time.
  if (!qp || qp->context.number != record.number) return;
  fabric::Flow::Totals& sent = record.sent.emplace();
  qp->block->for_each_flow([&](fabric::Flow& flow) {
    memory_.fold(flow, qp->context.owner);
    sent += flow.totals();
  });
  if (qp->wire != nullptr) {
    sent.messages += link::wire::Connection::of(*qp).requester.messages;
    sent.bytes += link::wire::Connection::of(*qp).requester.bytes;
  }
  const nic::SendState& state = qp->block->send;
  const uint64_t head = state.head;
  record.queued = std::max(head, state.tail.load()) - head;
  record.waiting_for = state.waiting_for;
}

Ledger::Usages Ledger::by_process() const {
  Usages usages;
  for (const ProcessId id : present_) usages[id] = memory_.processes[id].counted();
  for (const nic::Reader& reader : memory_.coherence.readers()) {
    if (const auto found = usages.find(reader.owner); found != usages.end()) {
      found->second.lookups += reader.lookups;
    }
  }
  for (uint32_t block = 0; block < HostMemory::kBlocks; ++block) {
    if (const auto found = usages.find(memory_.block_owners[block]); found != usages.end()) {
      found->second.clears += memory_.coherence.clears[block];
    }
  }
  return usages;
}

std::map<fabric::HostId, fabric::Usage> Ledger::by_host(const Usages& present) const {
  auto usages = past_of_hosts_;
  for (const auto& [id, usage] : present) usages[memory_.processes[id].identity.host] += usage;
  return usages;
}

void Ledger::note_leaving(const Member& member) {
  past_of_sessions_.erase(member.session);
  if (member.process != ProcessId{}) collect(member.process);
}

void Ledger::retire(ProcessId id) {
  const fabric::Process& process = memory_.processes[id];
  const fabric::Usage usage = process.counted();
  present_.erase(id);
  past_of_hosts_[process.identity.host] += usage;
  for (const fabric::SessionId session : process.identity.sessions.ids) {
    if (const auto found = past_of_sessions_.find(session); found != past_of_sessions_.end()) {
      found->second += usage;
    }
  }
}

bool Ledger::for_each_flow(nic::ContextId id,
                           os::FunctionRef<void(fabric::Flow&, ProcessId)> visit) {
  if (!memory_.is_in_use(id) || memory_.coherence.guard(id).live < IBV_QPS_RTS) return true;
  nic::Pipeline pipeline(nic_, reader_);
  const nic::Pinned<nic::QpView> qp = nic_.qps.pin(pipeline.pass, id);
  if (qp) qp->block->for_each_flow([&](fabric::Flow& flow) { visit(flow, qp->context.owner); });
  return !qp.busy;
}

std::optional<Ledger::QpsByPort> Ledger::sort_by_port() {
  QpsByPort sorted;
  bool whole = true;
  memory_.for_each_qp_place({}, [&](nic::ContextId id) {
    whole &= for_each_flow(id, [&](const fabric::Flow& flow, ProcessId /*owner*/) {
      flow.for_each_port(memory_.subnet, [&](fabric::PortId port) {
        std::vector<nic::ContextId>& qps = sorted[port];
        if (qps.empty() || qps.back() != id) qps.push_back(id);
      });
    });
  });
  return whole ? std::optional(std::move(sorted)) : std::nullopt;
}

/// Tools ask for one port after another. Sorting costs more than one look at every QP, so it waits
/// until the flows have stayed put from one request to the next.
void Ledger::serve(const fabric::CollectTraffic& request, Member& /*member*/,
                   Exchange& /*exchange*/) {
  if (memory_.subnet.flows_moved.exchange(false)) {
    qps_by_port_.reset();
  } else if (!qps_by_port_) {
    qps_by_port_ = sort_by_port();
  }
  if (!qps_by_port_) return collect();
  const auto fold = [this](fabric::Flow& flow, ProcessId owner) { memory_.fold(flow, owner); };
  for (uint32_t index = 0; index < request.count; ++index) {
    for (const nic::ContextId id : (*qps_by_port_)[fabric::PortId{raw(request.first) + index}]) {
      for_each_flow(id, fold);
    }
  }
}

void Ledger::serve(const fabric::OpenAccount& /*request*/, Member& member, Exchange& /*exchange*/) {
  require(member.session != fabric::SessionId{}, "the connection has no session");
  past_of_sessions_[member.session];
}

void Ledger::serve(const fabric::AskForTraffic& /*request*/, Member& member, Exchange& exchange) {
  const auto past = past_of_sessions_.extract(member.session);
  require(!past.empty(), "the session has no account");
  fabric::Usage usage = past.mapped();
  collect();
  for (const auto& [id, present] : by_process()) {
    if (memory_.processes[id].identity.sessions.include(member.session)) usage += present;
  }
  exchange.reply.traffic = usage.has_traffic() ? fabric::Traffic::kSome
                           : usage.clears > 0  ? fabric::Traffic::kOnlyObjects
                                               : fabric::Traffic::kNone;
}

void Ledger::list_regions(std::vector<Snapshot::Region>& regions) const {
  memory_.for_each_memory_place([&](nic::ContextId id) {
    if (memory_.coherence.guard(id).version == 0) return;
    const nic::MemoryContext context = memory_.memory_context(id);
    if (context.kind != nic::MemoryKind::kRegion || !present_.contains(context.owner)) return;
    const bool on_device = context.route == nic::Route::kDeviceMemory;
    regions.push_back({on_device ? 0 : context.location, context.length, context.lkey, context.rkey,
                       context.owner, context.route, context.obstacle});
  });
}

void Ledger::serve(const fabric::TakeSnapshot& /*request*/, Member& /*member*/,
                   Exchange& exchange) {
  fabric::Subnet& subnet = memory_.subnet;
  Snapshot snapshot{{os::Clock::now(), subnet.link}};
  collect({}, &snapshot.qps);
  list_regions(snapshot.regions);
  const Usages usages = by_process();
  for (const auto& [id, usage] : usages) {
    const fabric::Process& process = memory_.processes[id];
    snapshot.processes.push_back(
        {id, process.identity.host, process.identity.pid, process.program, usage});
  }
  auto of_hosts = by_host(usages);
  for (const auto& [id, host] : subnet_.hosts()) {
    const fabric::Port& port = subnet.port_of(id);
    Snapshot::Host record{id,
                          fabric::to_name(subnet.short_name(id)),
                          subnet[id].guid,
                          subnet.link == LinkLayer::kRoce ? Lid{} : port.lid(),
                          port.state,
                          {},
                          of_hosts[id]};
    std::ranges::copy(port.counters, record.port.begin());
    const fabric::WirePort& wire = subnet[id].wire;
    if (wire.listens) record.address = wire.at.address;
    std::ranges::copy(wire.counters, record.wire.begin());
    snapshot.hosts.push_back(record);
  }
  exchange.given_away = snapshot.save();
  exchange.to_pass = exchange.given_away.get();
}

void Ledger::serve(const fabric::RefreshCounters& request, Member& /*member*/,
                   Exchange& /*exchange*/) {
  monitored_.insert(subnet_.host_in(request.folder.data()));
  refresh_counters();
}

void Ledger::refresh_counters() {
  collect();
  auto usages = by_host(by_process());
  for (const fabric::HostId host : monitored_) subnet_.hosts().at(host).show_counters(usages[host]);
  refresh_timer_.set_after(kRefreshPeriod);
}

}  // namespace verbatim::broker
