#include "check/analyser.h"

#include "check/rules/rules.h"

namespace verbatim::check {

Analyser::~Analyser() {
  // A QP and its requests hold each other.
  while (!world_.processes.empty()) end_process(world_.processes.begin()->first);
}

void Analyser::handle(const trace::Event& event) {
  constexpr uint64_t kEventsBetweenCounts = 1024;
  if (++events_ % kEventsBetweenCounts == 0) bound_shadow();
  std::visit(
      [&]<class Body>(const Body& body) {
        if constexpr (std::is_same_v<Body, trace::ProcessEnded>) {
          end_process(event.process);
        } else if constexpr (std::is_same_v<Body, trace::ThreadEnded>) {
          end_thread(event.process, event.thread);
        } else if constexpr (std::is_same_v<Body, trace::EventsLost>) {
          lost_events_ = true;
        } else if constexpr (!std::is_same_v<Body, trace::FrameDefined>) {
          if (lost_events_) return;
          Process& process = world_.processes[event.process];
          process.pid = event.process;
          process.observed |= std::is_same_v<Body, trace::ProcessObserved>;
          sges_ = event.sges;
          on({process,
              event.thread,
              world_.timeline.thread(event.thread, process.observed),
              {process.pid, process.run, event.stack}},
             body);
        }
      },
      event.body);
}

void Analyser::conclude(RunId run) {
  std::vector<trace::Pid> members;
  for (const auto& [pid, process] : world_.processes) {
    if (process.run == run) members.push_back(pid);
  }
  for (const trace::Pid pid : members) end_process(pid);
}

size_t Analyser::cells() const {
  size_t count = 0;
  for (const auto& [pid, process] : world_.processes) count += process.shadow.size();
  for (const auto& [file, shadow] : world_.files) count += shadow.size();
  return count;
}

void Analyser::bound_shadow() {
  if (cells() <= kMaxCells) return;
  for (auto& [pid, process] : world_.processes) process.shadow.clear();
  world_.files.clear();
  world_.timeline.close_the_past();
}

void Analyser::end_thread(trace::Pid pid, trace::ThreadId thread) {
  world_.timeline.end(thread);
  const auto process = world_.processes.find(pid);
  if (process == world_.processes.end()) return;
  auto& waits = process->second.waits;
  if (const auto wait = waits.find(thread); wait != waits.end()) wait->second.abandoned = true;
}

void Analyser::end_process(trace::Pid pid) {
  const auto found = world_.processes.find(pid);
  if (found != world_.processes.end()) {
    Process& process = found->second;
    if (!lost_events_) rules::settle_events(world_.ledger, process);
    while (!process.qps.empty()) {
      const Qp& qp = *world_.find(*process.qps.begin());
      if (!qp.sends.empty() && qp.is_working() && is_reliable(qp.is.transport)) {
        const auto stuck = std::ranges::find(qp.sends, false, &Request::arrived);
        if (stuck != qp.sends.end() && (*stuck)->found_no_receive && !lost_events_) {
          rules::report_no_receive(world_.ledger, **stuck, Severity::kError);
        }
      }
      forget_qp(process, qp.is.qp, {});
    }
    const auto is_its = [&](const auto& entry) { return entry.second->registered.process == pid; };
    std::erase_if(world_.by_lkey, is_its);
    std::erase_if(world_.by_rkey, is_its);
    world_.processes.erase(found);
  }
  world_.ledger.settle(pid);
}

void Analyser::on(const Actor& actor, const trace::ProcessObserved& event) {
  const auto parent = world_.processes.find(event.forked_from);
  const trace::Pid pid = actor.process.pid;
  const RunId run = parent != world_.processes.end() ? parent->second.run : RunId{};
  end_process(pid);
  world_.processes[pid] = {.pid = pid, .run = run, .observed = true};
}

void Analyser::on(const Actor& actor, const trace::Released& event) {
  world_.timeline.release(actor.thread, event);
}

void Analyser::on(const Actor& actor, const trace::Acquired& event) {
  if (world_.timeline.acquire(actor.thread, event)) hear_from_elsewhere();
}

void Analyser::on(const Actor& actor, const trace::Forking& event) {
  if (event.to_exec) return;
  ++actor.process.forks;
  actor.process.last_fork = actor.origin;
  rules::check_fork(world_.ledger, actor);
}

void Analyser::on(const Actor& actor, const trace::ForkProtected& /*event*/) {
  actor.process.fork_protected = true;
}

void Analyser::on(const Actor& actor, const trace::DeviceOpened& event) {
  actor.process.device = event;
  actor.process.run = RunId{event.run};
}

void Analyser::on(const Actor& actor, const trace::Registered& event) {
  Process& process = actor.process;
  const auto region = std::make_shared<Region>(
      Region{.is = event, .registered = actor.origin, .forks = process.forks});
  world_.by_lkey[event.lkey] = world_.by_rkey[event.rkey] = region;
  if (event.device_memory) return;
  process.regions.emplace(event.address, region);
  process.longest_region = std::max(process.longest_region, event.length);
}

void Analyser::on(const Actor& actor, const trace::Deregistered& event) {
  const std::shared_ptr<Region> region = world_.find(event.rkey);
  if (!region) return;
  rules::check_deregistration(world_, actor, *region);
  region->deregistered = actor.origin;
  forget_region(actor.process, *region);
}

void Analyser::forget_region(Process& process, const Region& region) {
  for (const uint32_t key : {raw(region.is.lkey), raw(region.is.rkey)}) {
    world_.ended_keys[key] = {*region.deregistered, false};
  }
  world_.by_lkey.erase(region.is.lkey);
  world_.by_rkey.erase(region.is.rkey);
  const auto [first, last] = process.regions.equal_range(region.is.address);
  const auto place =
      std::find_if(first, last, [&](const auto& entry) { return entry.second.get() == &region; });
  if (place != last) process.regions.erase(place);
}

void Analyser::on(const Actor& actor, const trace::CqCreated& event) {
  const auto [place, is_new] = actor.process.cqs.try_emplace(event.cq, Cq{event, actor.origin});
  place->second.is = event;
}

void Analyser::on(const Actor& actor, const trace::QpCreated& event) {
  if (const Qp* old = world_.find(event.qp)) forget_qp(world_.owner_of(*old), event.qp, {});
  world_.qps[event.qp] = std::make_shared<Qp>(Qp{.is = event, .created = actor.origin});
  actor.process.qps.insert(event.qp);
}

void Analyser::on(const Actor& actor, const trace::QpModified& event) {
  Qp* qp = world_.find(event.qp);
  if (qp == nullptr) return;
  if (event.state == IBV_QPS_RESET) {
    rules::settle_full_queue(world_.ledger, *qp, false);
    drop_requests(world_.owner_of(*qp), *qp, actor.thread.now);
    qp->failed = false;
  }
  qp->mode = event;
  if (const auto peer = world_.qps.find(event.peer); peer != world_.qps.end())
    qp->peer = peer->second;
}

void Analyser::on(const Actor& actor, const trace::QpDestroyed& event) {
  const Qp* qp = world_.find(event.qp);
  if (qp == nullptr) return;
  // Nothing can land through a QP that is gone.
  if (const auto peer = qp->peer.lock(); peer && peer->mode.peer == event.qp) {
    peer->placed.witness(actor.thread.now, peer->last_sequence);
  }
  forget_qp(world_.owner_of(*qp), event.qp, actor.thread.now);
}

void Analyser::forget_qp(Process& process, QpNumber number, Epoch when) {
  Qp& qp = *world_.find(number);
  rules::settle_full_queue(world_.ledger, qp, false);
  drop_requests(process, qp, when);
  qp.failed = true;
  if (qp.agent) world_.timeline.retire(*qp.agent);
  completing_.erase(number);
  awaiting_news_.erase(world_.qps[number]);
  process.qps.erase(number);
  world_.qps.erase(number);
}

void Analyser::on(const Actor& actor, const trace::Destroying& event) {
  Process& process = actor.process;
  if (event.unacknowledged > 0 && process.events[event.object].unacknowledged > 0) {
    rules::check_destruction(world_.ledger, actor, process.events[event.object]);
  } else {
    process.events.erase(event.object);
  }
  if (process.cqs.contains(event.object)) rules::end_wait(world_.ledger, process, actor.id, false);
  process.cqs.erase(event.object);
  drop_receives(process, event.object, actor.thread.now);
}

void Analyser::on(const Actor& actor, const trace::MadSent& event) {
  rules::check_transaction(world_.ledger, actor, event);
}

void Analyser::on(const Actor& actor, const trace::UndefinedFieldUsed& event) {
  rules::report_undefined_field(world_.ledger, actor, event.offset);
}

}  // namespace verbatim::check
