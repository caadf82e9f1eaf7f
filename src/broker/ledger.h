#pragma once

#include <map>
#include <unordered_map>

#include "broker/management/subnet_keeper.h"
#include "nic/contexts/snapshot.h"
#include "nic/nic.h"

namespace verbatim::broker {

/// Adds up what processes have done, by host and by session, and keeps that after they have gone.
/// Only the broker takes a dead process's memory away, so nothing can go while this reads it.
class Ledger {
 public:
  Ledger(EventLoop& loop, nic::Nic& nic, nic::Reader& reader, SubnetKeeper& subnet);

  void serve(const fabric::CollectTraffic& request, Member& member, Exchange& exchange);
  void serve(const fabric::OpenAccount& request, Member& member, Exchange& exchange);
  void serve(const fabric::AskForTraffic& request, Member& member, Exchange& exchange);
  void serve(const fabric::TakeSnapshot& request, Member& member, Exchange& exchange);
  void serve(const fabric::RefreshCounters& request, Member& member, Exchange& exchange);

  void admit(fabric::ProcessId process) { present_.insert(process); }
  /// Call this when a member's connection has ended, while its QPs are still there.
  void note_leaving(const Member& member);
  /// Call this once its departure is over.
  void retire(fabric::ProcessId process);

 private:
  using Usages = std::map<fabric::ProcessId, fabric::Usage>;
  using QpsByPort = std::unordered_map<fabric::PortId, std::vector<nic::ContextId>>;

  /// Brings the counters of ports and processes up to date with what one process's QPs have
  /// counted, or with no process, all QPs.
  void collect(fabric::ProcessId process = {}, std::vector<nic::Snapshot::Qp>* seen = nullptr);
  void look_at(nic::ContextId id, nic::Snapshot::Qp& record);
  /// Visits a QP's flows, and returns false if it is being changed.
  bool for_each_flow(nic::ContextId id,
                     os::FunctionRef<void(fabric::Flow&, fabric::ProcessId)> visit);
  std::optional<QpsByPort> sort_by_port();
  Usages by_process() const;
  std::map<fabric::HostId, fabric::Usage> by_host(const Usages& present) const;
  void list_regions(std::vector<nic::Snapshot::Region>& regions) const;
  void refresh_counters();

  nic::Nic& nic_;
  nic::HostMemory& memory_;
  nic::Reader& reader_;
  SubnetKeeper& subnet_;
  std::set<fabric::ProcessId> present_;
  std::map<fabric::HostId, fabric::Usage> past_of_hosts_;
  std::map<fabric::SessionId, fabric::Usage> past_of_sessions_;
  /// The hosts whose counter files somebody has opened, and may still have open.
  std::set<fabric::HostId> monitored_;
  /// The QPs that count on each port, for as long as no flow moves.
  std::optional<QpsByPort> qps_by_port_;
  EventLoop::Timer refresh_timer_;
};

}  // namespace verbatim::broker
