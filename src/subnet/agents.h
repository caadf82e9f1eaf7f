#pragma once

#include "fabric/connection.h"

/// The agents that every node has. Each turns a request into its answer, in place.
namespace verbatim::subnet {

/// A request's stay at a node.
struct Visit {
  fabric::Subnet& subnet;
  /// The port by which it came in, which on a switch is 0 only if it started there.
  fabric::PortId entry;
  fabric::Connection* broker;

  fabric::Node& node() const { return subnet.node_of(entry); }
  /// The port that a request names. On an adapter, 0 is the one it came in by.
  std::optional<fabric::PortId> port(uint32_t number) const {
    if (number == 0 && !node().is_switch()) return entry;
    return node().has_port(number) ? std::optional(node().port(number)) : std::nullopt;
  }
  /// Waits until the broker has done its part, so that the answer comes after that.
  void ask_broker(const fabric::Request& request) const {
    try {
      if (broker != nullptr) broker->ask(request);
    } catch (const Error&) {
      // The broker has gone, and the program is told of that by an event.
    }
  }
};

/// The SMA. Returns false if there is no answer.
bool answer_management(const Visit& visit, Smp& smp);
/// The PMA.
void answer_performance(const Visit& visit, Mad& mad);

}  // namespace verbatim::subnet
