#pragma once

#include "broker/management/subnet_keeper.h"
#include "broker/qp_watcher.h"

namespace verbatim::broker {

/// The ports that fault rules have taken down, and the devices that they have killed.
class Outages {
 public:
  Outages(EventLoop& loop, nic::Nic& nic, SubnetKeeper& subnet, QpWatcher& watcher);

  /// For a rule that has fired. It lasts for the rule's length, or until end().
  void start(const fabric::StartOutage& request, os::Time from = os::Clock::now());
  void end(fabric::RuleId rule);
  /// Brings a process's device into line with the outages.
  void admit(fabric::Process& process);

 private:
  struct Outage {
    Outage(const fabric::FaultRule& cause, EventLoop& loop, EventLoop::Callback over)
        : rule(cause), timer(loop, std::move(over)) {}

    fabric::FaultRule rule;
    EventLoop::Timer timer;
  };

  void update(fabric::HostId host);
  bool affects(fabric::HostId host, os::FunctionRef<bool(const fabric::FaultRule&)> matches) const;
  void stop_qps();

  EventLoop& loop_;
  nic::Nic& nic_;
  /// Its own, since a request that the broker is executing can start an outage.
  nic::Reader& reader_;
  SubnetKeeper& subnet_;
  QpWatcher& watcher_;
  std::map<std::pair<fabric::RuleId, fabric::HostId>, Outage> outages_;
  std::vector<QpNumber> qps_to_stop_;
  EventLoop::Timer stop_timer_;
};

}  // namespace verbatim::broker
