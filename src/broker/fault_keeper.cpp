#include "broker/fault_keeper.h"

#include "nic/fault_selection.h"

namespace verbatim::broker {
namespace {

/// How long a Clear may hold up a QP, and the broker, for a poster that may have been stopped.
constexpr std::chrono::milliseconds kClearPatience{2};
constexpr std::chrono::milliseconds kClearRetry{20};

}  // namespace

FaultKeeper::FaultKeeper(EventLoop& loop, nic::Nic& nic, SubnetKeeper& subnet, Outages& outages)
    : loop_(loop),
      memory_(nic.memory),
      faults_(memory_.faults),
      subnet_(subnet),
      outages_(outages),
      session_timer_(loop, [this] { end_deserted_sessions(); }),
      clear_timer_(loop, [this] { clear_stale_qps(); }) {}

void FaultKeeper::serve(const fabric::OpenSession& request, Member& member,
                        Exchange& /*exchange*/) {
  require(member.session == fabric::SessionId{} && request.id != fabric::SessionId{} &&
              !sessions_.contains(request.id),
          "the session's number is taken", EEXIST);
  sessions_[request.id].logged = request.logged;
  member.session = request.id;
  member.host = request.host;
}

void FaultKeeper::serve(const fabric::EndSession& /*request*/, Member& member,
                        Exchange& /*exchange*/) {
  end_session(member);
}

void FaultKeeper::end_session(Member& member) {
  const auto found = sessions_.find(std::exchange(member.session, {}));
  if (found == sessions_.end()) return;
  const auto is_member = [id = found->first](std::string_view variable) {
    const std::string start = std::string(fabric::kSessionsVariable) + "=";
    return variable.starts_with(start) &&
           fabric::Sessions::parse(variable.substr(start.size())).include(id);
  };
  found->second.survivors.emplace(loop_, is_member, [this] { session_timer_.set_after({}); });
  end_deserted_sessions();
}

void FaultKeeper::end_deserted_sessions() {
  for (auto next = sessions_.begin(); next != sessions_.end();) {
    const auto current = next++;
    auto& [id, session] = *current;
    if (!session.survivors || session.survivors->any()) continue;
    for (fabric::FaultTable::Slot& slot : faults_.slots()) {
      if (slot.id != fabric::RuleId{} && slot.rule.session == id) remove(slot);
    }
    sessions_.erase(current);
  }
}

void FaultKeeper::admit(fabric::Process& process) {
  process.logged = std::ranges::any_of(process.identity.sessions.ids, [&](fabric::SessionId id) {
    const auto found = sessions_.find(id);
    return found != sessions_.end() && found->second.logged;
  });
  outages_.admit(process);
}

void FaultKeeper::serve(const fabric::AddFault& request, Member& member, Exchange& exchange) {
  fabric::FaultRule rule = request.rule;
  rule.session = member.session;
  if (rule.session != fabric::SessionId{}) rule.host = member.host;
  if (rule.names_host()) rule.host = subnet_.find_host(rule.host_name.data());
  require(!rule.timed || rule.names_host() || rule.session != fabric::SessionId{},
          "on a live fabric this rule needs host=NAME, or a request that sets it off");
  exchange.reply.rule = faults_.add(rule);
  if (rule.timed) start_timer(exchange.reply.rule);
  spread(rule);
}

void FaultKeeper::serve(const fabric::RemoveFault& request, Member& /*member*/,
                        Exchange& /*exchange*/) {
  fabric::FaultTable::Slot* slot = faults_.find(request.rule);
  if (slot == nullptr || request.rule == fabric::RuleId{}) {
    fail(ENOENT, "the fabric has no fault rule " + std::to_string(raw(request.rule)));
  }
  remove(*slot);
}

void FaultKeeper::remove(fabric::FaultTable::Slot& slot) {
  const fabric::RuleId id = slot.id;
  faults_.remove(slot);
  outage_timers_.erase(id);
  awaiting_host_.erase(id);
  outages_.end(id);
  spread(slot.rule);
}

void FaultKeeper::note_new_host() {
  for (fabric::FaultTable::Slot& slot : faults_.slots()) {
    fabric::FaultRule& rule = slot.rule;
    if (slot.id != fabric::RuleId{} && rule.names_host() && rule.host == fabric::kNoHost) {
      rule.host = subnet_.find_host(rule.host_name.data());
      const auto due = awaiting_host_.extract(slot.id);
      if (due && (rule.length == os::Duration{} || os::Clock::now() < due.mapped() + rule.length)) {
        fire(slot.id, due.mapped());
      }
    }
  }
}

void FaultKeeper::start_timer(fabric::RuleId id) {
  const os::Duration at = faults_.find(id)->rule.at;
  const auto fire_now = [this, id] { fire(id, os::Clock::now()); };
  if (at == os::Duration{}) return fire_now();
  outage_timers_.try_emplace(id, loop_, fire_now).first->second.set_after(at);
}

void FaultKeeper::fire(fabric::RuleId id, os::Time due) {
  const fabric::FaultRule& rule = faults_.find(id)->rule;
  const auto is_it = [&](const fabric::FaultRule& other) { return &other == &rule; };
  if (rule.host == fabric::kNoHost) {
    awaiting_host_[id] = due;
  } else if (faults_.decide(is_it)) {
    outages_.start({id, rule.host}, due);
  }
}

void FaultKeeper::spread(const fabric::FaultRule& rule) {
  if (!rule.selects_requests()) return;
  refetch([&](const nic::QpContext& qp) { return nic::concerns(memory_, rule, qp); });
}

void FaultKeeper::refetch(os::FunctionRef<bool(const nic::QpContext&)> is_concerned) {
  memory_.for_each_qp_place({}, [&](nic::ContextId id) {
    if (memory_.coherence.guard(id).was_fetched() && is_concerned(memory_.qp_context(id))) {
      stale_.insert(id);
    }
  });
  if (stale_.empty()) return;
  faults_.spreading = true;
  clear_timer_.set_after({});
}

void FaultKeeper::clear_stale_qps() {
  nic::Coherence& coherence = memory_.coherence;
  std::erase_if(stale_, [&](nic::ContextId id) { return !coherence.guard(id).was_fetched(); });
  // A QP that a stopped poster holds must not keep the others from hearing.
  std::array<std::vector<nic::ContextId>, 2> batches;
  std::set<nic::ContextId> pinned;
  coherence.anyone_pins(nullptr, [&](nic::ContextId id) { return pinned.insert(id), false; });
  for (const nic::ContextId id : stale_) {
    const bool held = (coherence.guard(id).version & nic::Guard::kHeld) != 0;
    batches[held || pinned.contains(id) ? 1 : 0].push_back(id);
  }
  const auto clear = [&](std::span<const nic::ContextId> ids) {
    if (!nic::Clear(coherence, ids, os::Clock::now() + kClearPatience)) return;
    for (const nic::ContextId id : ids) stale_.erase(id);
  };
  clear(batches[0]);
  for (const nic::ContextId& id : batches[1]) clear({&id, 1});
  faults_.spreading = !stale_.empty();
  if (!stale_.empty()) clear_timer_.set_after(kClearRetry);
}

}  // namespace verbatim::broker
