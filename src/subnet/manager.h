#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "fabric/subnet.h"

namespace verbatim::subnet {

/// The built-in subnet manager. It writes the ports and tables directly, so a sweep is over before
/// anyone is answered, and it also manages what a cut link has set apart.
class Manager {
 public:
  using HostOfQp = std::function<fabric::HostId(QpNumber)>;

  /// Switches that have no LID get theirs from `first_switch_lid` on, and after the hosts.
  Manager(fabric::Subnet& subnet, Lid first_switch_lid, HostOfQp host_of);
  Manager(const Manager&) = delete;
  ~Manager() { subnet_[subnet_.manager.exchange({})].show_manager(false); }

  /// Gives each port a LID, routes by the fewest hops and activates every link.
  void sweep();
  /// The same after one host has been added, with less work.
  void admit(fabric::HostId host);
  /// Whether someone else has set a port's LID or LMC since then.
  bool has_lost_track() const;
  /// Programs a multicast LID for the QPs that are attached to it now.
  void route_multicast(uint32_t row);

 private:
  struct Neighbour {
    uint16_t table;
    uint8_t exit;
  };
  struct Switch {
    fabric::Node* node;
    std::vector<Neighbour> neighbours;
    /// Toward the root of the multicast tree, which has none.
    fabric::PortId uplink;
  };
  /// A LID, and the port by which it leaves its last switch.
  struct Target {
    Lid lid;
    uint8_t exit;
  };
  using Targets = std::vector<std::vector<Target>>;

  bool is_as_left(fabric::PortId id) const;
  void assign_lids();
  Lid free_lid(uint32_t from);
  void configure(fabric::PortId id);
  void survey();
  void add_targets(fabric::PortId id, Targets& targets);
  /// Finds each switch's distance from one, and returns those it reaches, the nearest first.
  std::vector<uint16_t> measure_from(uint16_t table);
  void route(const Targets& targets);
  void choose_tree();
  void activate(fabric::PortId id);

  fabric::Subnet& subnet_;
  Lid first_switch_lid_;
  HostOfQp host_of_;
  std::vector<bool> lids_in_use_;
  /// The LID and LMC that each end port was last routed with.
  std::unordered_map<fabric::PortId, std::pair<Lid, uint8_t>> routed_;
  uint32_t lowest_free_lid_ = 1;
  Lid top_{};
  std::vector<Switch> switches_;
  std::vector<uint16_t> distances_;
};

}  // namespace verbatim::subnet
