#pragma once

#include "broker/outages.h"
#include "broker/users.h"

namespace verbatim::broker {

/// Adds and removes fault rules, brings them to QPs that are at work, and ends sessions.
class FaultKeeper {
 public:
  FaultKeeper(EventLoop& loop, nic::Nic& nic, SubnetKeeper& subnet, Outages& outages);

  /// Each of these throws its refusal.
  void serve(const fabric::OpenSession& request, Member& member, Exchange& exchange);
  void serve(const fabric::EndSession& request, Member& member, Exchange& exchange);
  void serve(const fabric::AddFault& request, Member& member, Exchange& exchange);
  void serve(const fabric::RemoveFault& request, Member& member, Exchange& exchange);

  /// A view notes what looks at its QP as it is fetched. This has some of them fetched again.
  void refetch(os::FunctionRef<bool(const nic::QpContext&)> is_concerned);
  /// Rules may name a host before it is there. It gets what is left of their outages.
  void note_new_host();
  /// For a process that has just attached, and has its identity.
  void admit(fabric::Process& process);
  /// The session goes on while any process that was started in it lives.
  void end_session(Member& member);

 private:
  struct Session {
    bool logged = false;
    std::optional<Users> survivors;
  };

  void remove(fabric::FaultTable::Slot& slot);
  void end_deserted_sessions();
  void start_timer(fabric::RuleId id);
  void fire(fabric::RuleId id, os::Time due);
  void spread(const fabric::FaultRule& rule);
  void clear_stale_qps();

  EventLoop& loop_;
  nic::HostMemory& memory_;
  fabric::FaultTable& faults_;
  SubnetKeeper& subnet_;
  Outages& outages_;
  std::map<fabric::SessionId, Session> sessions_;
  EventLoop::Timer session_timer_;
  std::map<fabric::RuleId, EventLoop::Timer> outage_timers_;
  /// When each outage began whose host has not come yet.
  std::map<fabric::RuleId, os::Time> awaiting_host_;
  /// QPs whose cached views do not yet know whether rules look at them.
  std::set<nic::ContextId> stale_;
  EventLoop::Timer clear_timer_;
};

}  // namespace verbatim::broker
