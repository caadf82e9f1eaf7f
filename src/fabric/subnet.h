#pragma once

#include <optional>
#include <span>

#include "fabric/nodes.h"
#include "fabric/wire.h"
#include "ib/limits.h"
#include "os/mapping.h"

namespace verbatim::fabric {

/// What an adapter's atomics are serialised with: each other (o10-48), or everything (o10-49).
enum class AtomicLevel : uint8_t { kHca, kGlobal };

/// An adapter's port as programs see it. Its addresses are copies of the port's own.
struct Host {
  Guid guid;  ///< The node's. The port's own is in its GIDs.
  PortId port;
  Lid lid;  ///< RoCE is routed by LIDs too, but shows none.
  uint32_t ipv4;
  AtomicLevel atomics;
  uint8_t gid_count;
  uint8_t pkey_count;
  /// Whether a program has been started here. If so, the broker must hear of each change.
  std::atomic<bool> inhabited;
  std::array<Gid, 4> gid_table;
  PKeyTable pkey_table;
  std::atomic<uint32_t> bad_pkeys;
  std::atomic<uint32_t> bad_qkeys;
  WirePort wire;

  Interface interface() const {
    return wire.listens ? wire.at.interface : Interface {};
  }
  std::span<const Gid> gids() const { return {gid_table.data(), gid_count}; }
  std::span<const PKey> pkeys() const { return {pkey_table.data(), pkey_count}; }
  std::optional<uint8_t> index_of(const Gid& gid) const;
};

/// Each host's IPv4 address is in the loopback network, and ends in its number from 1.
inline constexpr uint32_t kFirstHostAddress = 0x7f00'0001;
/// On RoCE that number is also the end of its other addresses, and its hidden LID. A host that
/// listens has only its address on the network, which says nothing of its LID.
inline Lid roce_lid(const Gid& gid) { return Lid(gid.ipv4()); }

/// The QPs that are attached to a multicast group. The broker changes it while senders read it.
struct Group {
  Gid gid;
  Lid lid;
  std::atomic<uint32_t> member_count;
  /// Zero marks a free place. Members never move, so a place also records a sender's progress.
  std::array<std::atomic<QpNumber>, limits::kGroupMembers> members;
};

/// The nodes, tables and multicast groups of one fabric, in sparse shared memory. Only the broker
/// adds to it. A manager's process writes the tables itself, as it sends its SMPs.
struct Subnet {
  static constexpr uint32_t kMaxNodes = kLastUnicastLid;
  static constexpr uint32_t kMaxHosts = kLastUnicastLid;
  static constexpr uint32_t kMaxSwitches = 8192;
  static constexpr uint32_t kMaxPorts = 1U << 20;
  /// A switch has a map for each pair of its ports.
  static constexpr uint32_t kMaxLaneMaps = 1U << 25;
  static constexpr uint32_t kLidsPerBlock = 64;
  static constexpr uint32_t kLidBlocks = kFirstMulticastLid / kLidsPerBlock;

  using LaneMap = std::array<uint8_t, 8>;
  using PortBits = std::array<std::atomic<uint64_t>, kMaxPorts / 64>;

  /// Changes after anything that a route depends on has. It is never zero once there is a node.
  alignas(os::kLineBytes) std::atomic<uint32_t> epoch;
  LinkLayer link;
  /// Where the built-in manager is, while it runs.
  alignas(os::kLineBytes) std::atomic<PortId> manager;
  std::atomic<uint32_t> manager_activity;
  /// Set by a flow that has taken a new route, before it counts anything. The broker clears it.
  std::atomic<bool> flows_moved;
  std::atomic<uint32_t> node_count;
  std::atomic<uint32_t> host_count;
  std::atomic<uint32_t> group_count;
  std::atomic<uint32_t> multicast_lids_used;
  uint32_t switch_count;
  uint32_t last_port;
  uint32_t lane_map_count;

  std::array<Host, kMaxHosts> hosts;
  std::array<Group, limits::kMulticastGroups> groups;
  std::array<Node, kMaxNodes> node_table;
  std::array<Port, kMaxPorts> ports;
  std::array<LaneMap, kMaxLaneMaps> lane_maps;
  /// One more than each exit, so that untouched memory leads nowhere. All switches' blocks for the
  /// same LIDs lie together, so few pages are touched however the LIDs are spread.
  std::array<std::array<std::array<uint8_t, kLidsPerBlock>, kMaxSwitches>, kLidBlocks> exits;
  /// For each multicast LID, the switch ports that it leaves by.
  std::array<PortBits, limits::kMulticastGroups> multicast_exits;

  Host& operator[](HostId id) { return hosts[raw(id)]; }
  const Host& operator[](HostId id) const { return hosts[raw(id)]; }
  Port& operator[](PortId id) { return ports[raw(id)]; }
  const Port& operator[](PortId id) const { return ports[raw(id)]; }
  Port& port_of(HostId id) { return (*this)[(*this)[id].port]; }
  const Port& port_of(HostId id) const { return (*this)[(*this)[id].port]; }
  Node& node_of(PortId id) { return node_table[raw((*this)[id].node)]; }
  const Node& node_of(PortId id) const { return node_table[raw((*this)[id].node)]; }
  /// The first word of its adapter's description.
  std::string_view short_name(HostId id) const {
    const std::string_view description = node_of((*this)[id].port).name();
    return description.substr(0, description.find(' '));
  }
  std::span<Node> nodes() { return {node_table.data(), node_count}; }
  std::span<const Node> nodes() const { return {node_table.data(), node_count}; }
  /// The port whose LID and GUID stand for this one: itself, or its switch's port 0.
  PortId end_port(PortId id) const { return node_of(id).is_switch() ? node_of(id).port(0) : id; }
  /// Calls `visit` with each port that needs a LID.
  template <class Visitor>
  void for_each_end_port(Visitor visit) const {
    for (const Node& node : nodes()) {
      for (int number = node.first_port(); number <= (node.is_switch() ? 0 : node.port_count);
           ++number) {
        if (number == 0 || (*this)[node.port(number)].peer != PortId{}) visit(node.port(number));
      }
    }
  }

  bool has_gid(PortId id, const Gid& gid) const {
    const Port& port = (*this)[id];
    return port.host != kNoHost ? (*this)[port.host].index_of(gid).has_value() : port.gid() == gid;
  }
  /// The first host that `matches`, or kNoHost. The one whose number is `likely` is tried first.
  template <class Predicate>
  HostId find_host(Lid likely, Predicate matches) const {
    const std::span all(hosts.data(), host_count);
    const size_t guess = raw(likely) - size_t{1};
    if (guess < all.size() && matches(all[guess])) return HostId(guess);
    const auto found = std::find_if(all.begin(), all.end(), matches);
    return found == all.end() ? kNoHost : HostId(found - all.begin());
  }
  /// The host that has an address, whether or not it can be reached. RoCE ignores the LID.
  HostId host_at(Lid lid, const std::optional<Gid>& gid) const;
  HostId host_with(const Gid& gid) const;
  /// The same, except that an address is free for another fabric while its port is closed.
  HostId present_host_with(const Gid& gid) const {
    const HostId host = host_with(gid);
    return host != kNoHost && (*this)[host].wire.closed ? kNoHost : host;
  }
  /// On RoCE: the hidden LID that leads to an address.
  Lid lid_for(const Gid& gid) const;
  /// Whether what a host sends to an address leaves the fabric, as packets.
  bool is_elsewhere(HostId from, const Gid& to) const {
    const WirePort& wire = (*this)[from].wire;
    return wire.listens && to.is_ipv4() == wire.at.address.is_ipv4() && !to.is_multicast() &&
           to != Gid{} && present_host_with(to) == kNoHost;
  }

  uint8_t exit(const Node& node, Lid lid) const {
    return exits[raw(lid) / kLidsPerBlock][node.table][raw(lid) % kLidsPerBlock] - 1;
  }
  void set_exit(const Node& node, Lid lid, uint8_t number) {
    exits[raw(lid) / kLidsPerBlock][node.table][raw(lid) % kLidsPerBlock] = number + 1;
  }
  /// `row` counts from the first multicast LID.
  bool is_multicast_exit(uint32_t row, PortId port) const {
    return row < multicast_lids_used &&
           (multicast_exits[row][raw(port) / 64] >> raw(port) % 64 & 1) != 0;
  }
  void set_multicast_exit(uint32_t row, PortId port, bool used);

  void routes_changed() { epoch += 2; }
  /// Brings the host's copy of a port's addresses up to date, if it has a host.
  void show_addresses(PortId id);
  /// Drops a link, and brings it back to Init unless it is cut or disabled.
  void retrain(PortId id);

  Group* find_group(const Gid& gid, Lid lid);
  /// Both return the group.
  Group& join(const Gid& gid, Lid lid, QpNumber qp);
  Group& leave(const Gid& gid, Lid lid, QpNumber qp);
  /// The group's row in the multicast tables, which may be beyond their end.
  uint32_t row_of(const Group& group) const {
    return link == LinkLayer::kRoce ? &group - groups.data() : raw(group.lid) - kFirstMulticastLid;
  }
};

}  // namespace verbatim::fabric
