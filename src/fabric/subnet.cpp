#include "fabric/subnet.h"

#include <algorithm>

namespace verbatim::fabric {
namespace {

constexpr uint64_t kUniqueLocalPrefix = 0xfd56'4200'0000'0000;

std::atomic<QpNumber>* place_of(Group& group, QpNumber qp) {
  auto* place = std::find(group.members.begin(), group.members.end(), qp);
  return place == group.members.end() ? nullptr : place;
}

}  // namespace

std::optional<uint8_t> Host::index_of(const Gid& gid) const {
  const auto found = std::find(gids().begin(), gids().end(), gid);
  if (found == gids().end()) return std::nullopt;
  return found - gids().begin();
}

HostId Subnet::host_at(Lid lid, const std::optional<Gid>& gid) const {
  if (link == LinkLayer::kRoce) return gid ? host_with(*gid) : kNoHost;
  return find_host(lid, [&](const Host& host) {
    return (*this)[host.port].owns(lid) && (!gid || host.index_of(*gid));
  });
}

HostId Subnet::host_with(const Gid& gid) const {
  return find_host(roce_lid(gid), [&](const Host& host) { return host.index_of(gid).has_value(); });
}

Lid Subnet::lid_for(const Gid& gid) const {
  const HostId host = host_with(gid);
  return host != kNoHost ? port_of(host).lid() : roce_lid(gid);
}

void Subnet::set_multicast_exit(uint32_t row, PortId port, bool used) {
  if (used == is_multicast_exit(row, port)) return;
  multicast_exits[row][raw(port) / 64] ^= uint64_t{1} << raw(port) % 64;
  if (row >= multicast_lids_used) multicast_lids_used = row + 1;
}

void Subnet::show_addresses(PortId id) {
  const Port& port = (*this)[id];
  if (port.host == kNoHost) return;
  Host& host = (*this)[port.host];
  const bool roce = link == LinkLayer::kRoce;
  // RoCE users hard-code index 1 (as on Soft-RoCE) or 3 (as on ConnectX) for IPv4.
  const Gid ipv4 = Gid::from_ipv4(host.ipv4);
  host.guid = node_of(id).guid;
  host.lid = roce ? Lid{} : port.lid();
  host.gid_table = {port.gid(), ipv4, Gid::with_prefix(kUniqueLocalPrefix, port.guid), ipv4};
  if (host.wire.listens) host.gid_table.fill(host.wire.at.address);
  host.pkey_table = port.pkeys;
  host.gid_count = roce ? 4 : 1;
  host.pkey_count = roce ? 1 : kPKeysPerPort;
}

void Subnet::retrain(PortId id) {
  const std::array ends{id, (*this)[id].peer};
  if (ends[1] == PortId{}) return;
  const bool usable = std::none_of(ends.begin(), ends.end(), [&](PortId end) {
    return (*this)[end].cut || (*this)[end].disabled;
  });
  for (const PortId end : ends) {
    const PortState before =
        (*this)[end].state.exchange(usable ? PortState::kInit : PortState::kDown);
    if (before != PortState::kDown) ++(*this)[end][Counter::kLinkDowned];
    if (usable || before != PortState::kDown) node_of(end).ports_changed = true;
  }
  routes_changed();
}

Group* Subnet::find_group(const Gid& gid, Lid lid) {
  for (Group& group : std::span(groups).first(group_count)) {
    if (group.member_count > 0 && group.gid == gid &&
        (link == LinkLayer::kRoce || group.lid == lid)) {
      return &group;
    }
  }
  return nullptr;
}

Group& Subnet::join(const Gid& gid, Lid lid, QpNumber qp) {
  Group* group = find_group(gid, lid);
  if (group == nullptr) {
    group = std::find_if(groups.begin(), groups.end(),
                         [](const Group& other) { return other.member_count == 0; });
    require(group != groups.end(), "the fabric has no free multicast group", ENOMEM);
    group->gid = gid;
    group->lid = lid;
    group_count = std::max<uint32_t>(group_count, group - groups.begin() + 1);
  }
  if (place_of(*group, qp) != nullptr) return *group;
  auto* place = place_of(*group, QpNumber{});
  require(place != nullptr, "the multicast group is full", ENOMEM);
  *place = qp;
  ++group->member_count;
  return *group;
}

Group& Subnet::leave(const Gid& gid, Lid lid, QpNumber qp) {
  Group* group = find_group(gid, lid);
  auto* place = group == nullptr ? nullptr : place_of(*group, qp);
  require(place != nullptr, "the QP is not attached to that multicast group");
  *place = QpNumber{};
  --group->member_count;
  return *group;
}

}  // namespace verbatim::fabric
