#include "subnet/manager.h"

namespace verbatim::subnet {
namespace {

constexpr uint16_t kUnreached = UINT16_MAX;
constexpr uint8_t kSubnetTimeout = 18;
constexpr PKey kLimitedDefaultPKey{0x7fff};

}  // namespace

using fabric::Node;
using fabric::Port;
using fabric::PortId;

Manager::Manager(fabric::Subnet& subnet, Lid first_switch_lid, HostOfQp host_of)
    : subnet_(subnet), first_switch_lid_(first_switch_lid), host_of_(std::move(host_of)) {
  sweep();
}

void Manager::sweep() {
  survey();
  const std::vector<bool> lids_before = lids_in_use_;
  assign_lids();
  // It runs in the first switch, where no host's link can take it away from the others.
  if (!switches_.empty()) {
    subnet_.manager = switches_[0].node->port(0);
  } else if (subnet_.host_count > 0) {
    subnet_.manager = subnet_[fabric::HostId{}].port;
  }
  subnet_[subnet_.manager.load()].show_manager(true);
  // The last list is of the LIDs that no switch can reach.
  Targets targets(switches_.size() + 1);
  subnet_.for_each_end_port([&](PortId id) {
    configure(id);
    add_targets(id, targets);
  });
  for (uint32_t lid = 1; lid <= raw(top_) && lid < lids_before.size(); ++lid) {
    if (lids_before[lid] && !lids_in_use_[lid]) targets.back().push_back({Lid(lid), kNoExit});
  }
  route(targets);
  choose_tree();
  uint32_t rows = subnet_.multicast_lids_used;
  for (const fabric::Group& group : std::span(subnet_.groups).first(subnet_.group_count)) {
    const uint32_t row = subnet_.row_of(group);
    if (row < limits::kMulticastGroups) rows = std::max(rows, row + 1);
  }
  for (uint32_t row = 0; row < rows; ++row) route_multicast(row);
  for (uint32_t id = 1; id <= subnet_.last_port; ++id) activate(PortId{id});
  for (const Switch& each : switches_) each.node->ports_changed = false;
  ++subnet_.manager_activity;
  subnet_.routes_changed();
}

void Manager::admit(fabric::HostId host) {
  if (switches_.size() != subnet_.switch_count) return sweep();
  const PortId id = subnet_[host].port;
  subnet_[id].info.lid = free_lid(1);
  configure(id);
  Targets targets(switches_.size() + 1);
  add_targets(id, targets);
  route(targets);
  activate(id);
  activate(subnet_[id].peer);
  subnet_.node_of(subnet_[id].peer).ports_changed = false;
  ++subnet_.manager_activity;
  subnet_.routes_changed();
}

bool Manager::has_lost_track() const {
  return !std::ranges::all_of(routed_, [&](const auto& entry) { return is_as_left(entry.first); });
}

bool Manager::is_as_left(PortId id) const {
  const auto found = routed_.find(id);
  return found != routed_.end() &&
         found->second == std::pair<Lid, uint8_t>(subnet_[id].lid(), +subnet_[id].info.lmc);
}

/// Ports keep the LIDs that a file or anyone else gave them, unless another port had them first.
void Manager::assign_lids() {
  lids_in_use_.assign(kFirstMulticastLid, false);
  lowest_free_lid_ = 1;
  std::vector<PortId> ends;
  subnet_.for_each_end_port([&](PortId id) { ends.push_back(id); });
  std::stable_partition(ends.begin(), ends.end(), [&](PortId id) { return is_as_left(id); });
  std::vector<PortId> wanting;
  for (const PortId id : ends) {
    const Port& port = subnet_[id];
    const auto first = lids_in_use_.begin() + std::min(raw(port.lid()), kLastUnicastLid);
    const auto last = first + std::min<long>(port.lid_mask() + 1, lids_in_use_.end() - first);
    if (port.lid() == Lid{} || std::find(first, last, true) != last) {
      wanting.push_back(id);
    } else {
      std::fill(first, last, true);
    }
  }
  std::stable_partition(wanting.begin(), wanting.end(),
                        [&](PortId id) { return !subnet_.node_of(id).is_switch(); });
  for (const PortId id : wanting) {
    subnet_[id].info.lmc = 0;
    subnet_[id].info.lid = free_lid(subnet_.node_of(id).is_switch() ? raw(first_switch_lid_) : 1);
  }
}

/// Zero if another manager has given them all away.
Lid Manager::free_lid(uint32_t from) {
  while (lowest_free_lid_ <= kLastUnicastLid && lids_in_use_[lowest_free_lid_]) ++lowest_free_lid_;
  for (uint32_t lid = std::max(from, lowest_free_lid_); lid <= kLastUnicastLid; ++lid) {
    if (lids_in_use_[lid]) continue;
    lids_in_use_[lid] = true;
    return Lid(lid);
  }
  return {};
}

void Manager::configure(PortId id) {
  Port& port = subnet_[id];
  // So that programs can try limited membership. Another manager's partitions are left alone.
  if (port.info.manager_lid == Lid{} && subnet_.link == LinkLayer::kInfiniBand) {
    port.pkeys[1] = kLimitedDefaultPKey;
  }
  port.info.manager_lid = subnet_[subnet_.manager.load()].lid();
  port.info.subnet_timeout = kSubnetTimeout;
  routed_[id] = {port.lid(), +port.info.lmc};
  top_ = std::max(top_, port.lid(UINT8_MAX));
  subnet_.show_addresses(id);
}

void Manager::survey() {
  switches_.clear();
  for (Node& node : subnet_.nodes()) {
    if (!node.is_switch()) continue;
    Switch& found = switches_.emplace_back(Switch{&node});
    for (int number = 1; number <= node.port_count; ++number) {
      const Port& port = subnet_[node.port(number)];
      if (port.state == PortState::kDown || !subnet_.node_of(port.peer).is_switch()) continue;
      found.neighbours.push_back({subnet_.node_of(port.peer).table, port.number});
    }
  }
}

void Manager::add_targets(PortId id, Targets& targets) {
  const Port& port = subnet_[id];
  if (port.lid() == Lid{}) return;
  const PortId last = port.number == 0 ? id : port.peer;
  const Node& node = subnet_.node_of(last);
  const bool reachable = node.is_switch() && port.state != PortState::kDown;
  for (uint32_t bits = 0; bits <= port.lid_mask(); ++bits) {
    targets[reachable ? node.table : switches_.size()].push_back(
        {port.lid(bits), subnet_[last].number});
  }
}

std::vector<uint16_t> Manager::measure_from(uint16_t table) {
  distances_.assign(switches_.size(), kUnreached);
  if (table == switches_.size()) return {};
  std::vector<uint16_t> order{table};
  distances_[table] = 0;
  for (size_t next = 0; next < order.size(); ++next) {
    const uint16_t distance = distances_[order[next]] + 1;
    for (const Neighbour neighbour : switches_[order[next]].neighbours) {
      if (distances_[neighbour.table] != kUnreached) continue;
      distances_[neighbour.table] = distance;
      order.push_back(neighbour.table);
    }
  }
  return order;
}

/// Each entry is written once, with its final value, so traffic whose route stays is not disturbed.
void Manager::route(const Targets& targets) {
  std::array<uint8_t, 256> choices;
  for (size_t last = 0; last < targets.size(); ++last) {
    if (targets[last].empty()) continue;
    measure_from(last);
    for (size_t table = 0; table < switches_.size(); ++table) {
      const uint32_t distance = distances_[table];
      uint32_t count = 0;
      for (const Neighbour neighbour : switches_[table].neighbours) {
        choices[count] = neighbour.exit;
        count += distances_[neighbour.table] + 1U == distance ? 1 : 0;
      }
      for (const auto [lid, last_exit] : targets[last]) {
        uint8_t exit = distance == 0 ? last_exit : kNoExit;
        // The distance varies the choice, so that the LIDs that share one hop part at the next.
        if (count > 0) exit = choices[(raw(lid) + raw(lid) / count * distance) % count];
        subnet_.set_exit(*switches_[table].node, lid, exit);
      }
    }
  }
  for (const Switch& each : switches_) each.node->info.linear_top = top_;
}

/// One tree for each part of the subnet, shared by all groups.
void Manager::choose_tree() {
  std::vector<bool> placed(switches_.size());
  for (size_t root = 0; root < switches_.size(); ++root) {
    if (placed[root]) continue;
    for (const uint16_t table : measure_from(root)) {
      placed[table] = true;
      Switch& each = switches_[table];
      const auto parent = std::ranges::find_if(each.neighbours, [&](Neighbour neighbour) {
        return distances_[neighbour.table] < distances_[table];
      });
      if (parent != each.neighbours.end()) each.uplink = each.node->port(parent->exit);
    }
  }
}

/// A packet goes up to the root from anywhere, so a sender need not be a member, and down only
/// toward members.
void Manager::route_multicast(uint32_t row) {
  if (row >= limits::kMulticastGroups) return;
  std::vector<bool> exits(subnet_.last_port + 1);
  bool in_use = false;
  for (const fabric::Group& group : std::span(subnet_.groups).first(subnet_.group_count)) {
    if (group.member_count == 0 || subnet_.row_of(group) != row) continue;
    in_use = true;
    for (const QpNumber member : group.members) {
      if (member == QpNumber{}) continue;
      for (PortId below = subnet_[host_of_(member)].port; below != PortId{};) {
        const PortId exit = subnet_[below].peer;
        const Node& node = subnet_.node_of(exit);
        if (!node.is_switch() || exits[raw(exit)]) break;
        exits[raw(exit)] = true;
        below = switches_[node.table].uplink;
      }
    }
  }
  for (const Switch& each : switches_) {
    exits[raw(each.uplink)] = in_use;
    for (int number = 1; number <= each.node->port_count; ++number) {
      const PortId port = each.node->port(number);
      subnet_.set_multicast_exit(row, port, exits[raw(port)]);
    }
  }
}

void Manager::activate(PortId id) {
  std::atomic<PortState>& state = subnet_[id].state;
  PortState seen = state;
  if (seen != PortState::kDown) state.compare_exchange_strong(seen, PortState::kActive);
}

}  // namespace verbatim::subnet
