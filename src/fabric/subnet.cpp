#include "fabric/subnet.h"

#include <algorithm>

namespace verbatim::fabric {
namespace {

/// A locally administered EUI-64: 02, then "VB".
constexpr uint64_t kGuidBase = 0x0256'42ff'fe00'0000;
constexpr uint64_t kLinkLocalPrefix = 0xfe80'0000'0000'0000;
constexpr uint64_t kUniqueLocalPrefix = 0xfd56'4200'0000'0000;
constexpr uint32_t kLoopbackNetwork = 0x7f00'0000;
constexpr PKey kLimitedDefaultPKey{0x7fff};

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

HostId Subnet::add_host(AtomicLevel atomics) {
  const auto index = static_cast<uint16_t>(host_count);
  require(index < kMaxHosts, "a fabric holds at most 16384 hosts", ENOSPC);
  const auto number = static_cast<uint16_t>(index + 1);
  Host& host = hosts[index];
  host.guid = Guid{kGuidBase + number};
  host.atomics = atomics;
  // RoCE users hard-code index 1 (as on Soft-RoCE) or 3 (as on ConnectX) for IPv4.
  const Gid ipv4 = Gid::from_ipv4(kLoopbackNetwork + number);
  host.gid_table = {Gid::with_prefix(kLinkLocalPrefix, host.guid), ipv4,
                    Gid::with_prefix(kUniqueLocalPrefix, host.guid), ipv4};
  host.pkey_table = {kDefaultPKey, kLimitedDefaultPKey};
  const bool roce = link == LinkLayer::kRoce;
  host.lid = roce ? Lid{0} : Lid{number};
  host.gid_count = roce ? 4 : 1;
  host.pkey_count = roce ? 1 : 2;
  host_count = number;
  return HostId{index};
}

HostId Subnet::route(Lid lid, const std::optional<Gid>& gid) const {
  const bool by_gid = link == LinkLayer::kRoce;
  if (by_gid && !gid) return kNoHost;
  // Every address of a host ends in its number.
  const auto index = static_cast<uint16_t>((by_gid ? gid->ipv4() : raw(lid)) - 1);
  if (index >= host_count || (gid && !hosts[index].index_of(*gid))) return kNoHost;
  return HostId{index};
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

void Subnet::join(const Gid& gid, Lid lid, QpNumber qp) {
  Group* group = find_group(gid, lid);
  if (group == nullptr) {
    group = std::find_if(groups.begin(), groups.end(),
                         [](const Group& other) { return other.member_count == 0; });
    require(group != groups.end(), "the fabric has no free multicast group", ENOMEM);
    group->gid = gid;
    group->lid = lid;
    group_count = std::max<uint32_t>(group_count, group - groups.begin() + 1);
  }
  if (place_of(*group, qp) != nullptr) return;
  auto* place = place_of(*group, QpNumber{});
  require(place != nullptr, "the multicast group is full", ENOMEM);
  *place = qp;
  ++group->member_count;
}

void Subnet::leave(const Gid& gid, Lid lid, QpNumber qp) {
  Group* group = find_group(gid, lid);
  auto* place = group == nullptr ? nullptr : place_of(*group, qp);
  require(place != nullptr, "the QP is not attached to that multicast group");
  *place = QpNumber{};
  --group->member_count;
}

}  // namespace verbatim::fabric
