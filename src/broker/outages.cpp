#include "broker/outages.h"

#include "nic/queues/flush.h"

namespace verbatim::broker {

using fabric::FaultKind;
using fabric::FaultRule;

Outages::Outages(EventLoop& loop, nic::Nic& nic, SubnetKeeper& subnet, QpWatcher& watcher)
    : loop_(loop),
      nic_(nic),
      reader_(*nic.memory.coherence.add_reader(nic.self)),
      subnet_(subnet),
      watcher_(watcher),
      stop_timer_(loop, [this] { stop_qps(); }) {}

void Outages::start(const fabric::StartOutage& request, os::Time from) {
  const fabric::FaultTable::Slot* slot = nic_.memory.faults.find(request.rule);
  if (slot == nullptr) return;
  const std::pair key(request.rule, request.host);
  const auto over = [this, key] {
    const fabric::HostId host = key.second;
    outages_.erase(key);
    update(host);
  };
  Outage& outage = outages_.try_emplace(key, slot->rule, loop_, over).first->second;
  if (outage.rule.length != os::Duration{}) outage.timer.set(from + outage.rule.length);
  for (fabric::Process& process : nic_.memory.processes.table) {
    if (process.id == fabric::ProcessId{} || process.identity.host != request.host) continue;
    if (outage.rule.kind == FaultKind::kPortDown || outage.rule.applies_to(process.identity)) {
      nic_.memory.record(process.id, nic::RuleFired{request.rule});
    }
  }
  update(request.host);
}

void Outages::end(fabric::RuleId rule) {
  for (auto next = outages_.lower_bound({rule, {}});
       next != outages_.end() && next->first.first == rule;) {
    const fabric::HostId host = next->first.second;
    next = outages_.erase(next);
    update(host);
  }
}

bool Outages::affects(fabric::HostId host, os::FunctionRef<bool(const FaultRule&)> matches) const {
  return std::ranges::any_of(outages_, [&](const auto& entry) {
    return entry.first.second == host && matches(entry.second.rule);
  });
}

void Outages::update(fabric::HostId host) {
  const bool down =
      affects(host, [](const FaultRule& rule) { return rule.kind == FaultKind::kPortDown; });
  subnet_.set_link(nic_.memory.subnet[host].port, !down, host);
  for (fabric::Process& process : nic_.memory.processes.table) {
    if (process.id != fabric::ProcessId{} && process.id != nic_.self) admit(process);
  }
}

void Outages::admit(fabric::Process& process) {
  const bool dead = affects(process.identity.host, [&](const FaultRule& rule) {
    return rule.kind == FaultKind::kKillDevice && rule.applies_to(process.identity);
  });
  if (process.device_dead.exchange(dead) || !dead) return;
  nic_.memory.for_each_qp_place(process.id, [&](nic::ContextId id) {
    if (nic_.memory.coherence.guard(id).version == 0) return;
    const nic::QpContext& qp = nic_.memory.qp_context(id);
    if (qp.transport != Transport::kNone && qp.transport != Transport::kXrcSrq) {
      qps_to_stop_.push_back(qp.number);
    }
  });
  stop_qps();
  // Last, so that whoever hears of it finds the QPs stopped.
  nic_.ask_agent(process.id, nic::AgentTask::kPortEvent, IBV_EVENT_DEVICE_FATAL);
}

void Outages::stop_qps() {
  std::erase_if(qps_to_stop_, [&](QpNumber number) {
    nic::Pipeline pipeline(nic_, reader_);
    const nic::Pinned<nic::QpView> qp = pipeline.qp(number);
    if (qp && qp->state() != IBV_QPS_RESET) {
      nic::enter_error(*qp, {nic::cause::Stop::kDeadDevice});
      watcher_.watch(number);
    }
    return !qp.busy;
  });
  if (!qps_to_stop_.empty()) stop_timer_.set_after(std::chrono::milliseconds(1));
}

}  // namespace verbatim::broker
