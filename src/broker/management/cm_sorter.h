#pragma once

#include "broker/management/cm_ledger.h"
#include "broker/management/cm_memberships.h"
#include "broker/management/cm_ports.h"
#include "broker/management/cm_saboteur.h"
#include "broker/management/mad_exchange.h"
#include "nic/contexts/host_memory.h"

namespace verbatim::broker {

/// Gives each CM message to the process that it is for, and answers for those that are not there.
class CmSorter : MadExchange::Sorter {
 public:
  CmSorter(EventLoop& loop, MadExchange& exchange, nic::HostMemory& memory);

  CmPorts& ports() { return ports_; }
  CmMemberships& memberships() { return memberships_; }
  void listen(const Member& member, const fabric::ListenOnPort& request);

 private:
  /// A request that waits for its listener to appear.
  struct Early {
    subnet::Arrival arrival;
    os::Time deadline;
  };

  bool sort(const subnet::Arrival& arrival, fabric::ProcessId sender) override;
  void line_closed(const Member& member) override;

  bool deliver(fabric::ProcessId process, const subnet::Arrival& arrival);
  bool find_listener(const subnet::Arrival& request);
  void hold(const subnet::Arrival& request);
  void forget_early(const cm::PeerEnd& sender);
  void refuse_overdue();
  void answer_stray(const subnet::Arrival& arrival);

  MadExchange& exchange_;
  nic::HostMemory& memory_;
  const fabric::Subnet& subnet_;
  const fabric::Processes& processes_;
  CmPorts ports_{[this](fabric::ProcessId id) { return memory_.processes[id].liveness.alive(); }};
  CmMemberships memberships_{exchange_, subnet_};
  CmLedger ledger_;
  CmSaboteur saboteur_{exchange_, memory_};
  std::deque<Early> early_;
  EventLoop::Timer grace_timer_;
};

}  // namespace verbatim::broker
