#pragma once

#include <deque>

#include "broker/management/cm_ledger.h"
#include "broker/management/mad_exchange.h"
#include "nic/contexts/host_memory.h"

namespace verbatim::broker {

/// Carries out the fault rules that reject a connection, or let it time out.
class CmSaboteur {
 public:
  CmSaboteur(MadExchange& exchange, nic::HostMemory& memory)
      : exchange_(exchange), memory_(memory) {}

  /// Rules see a request once, as it is about to reach its listener, and apply to either end.
  /// Returns whether one has taken it.
  bool intercept(const subnet::Arrival& request, fabric::ProcessId listener);

 private:
  /// A request that a fault rule leaves unanswered, however often it is repeated.
  struct Ignored {
    cm::PeerEnd from;
    TransactionId transaction;
    bool hurried;
  };

  void hurry(const subnet::Arrival& request);

  MadExchange& exchange_;
  nic::HostMemory& memory_;
  std::deque<Ignored> ignored_;
};

}  // namespace verbatim::broker
