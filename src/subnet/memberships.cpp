#include "subnet/memberships.h"

namespace verbatim::subnet {

/// IPoIB's broadcast group is always there, as under OpenSM, since others are modelled on it.
Memberships::Memberships(const fabric::Subnet& subnet) : subnet_(subnet) {
  const Gid broadcast = Gid::with_prefix(0xff12'401b'ffff'0000, Guid{0xffff'ffff});
  Record record = defaults_for(broadcast, QKey{0xb1b});
  record.lid = Lid{kFirstMulticastLid};
  groups_[broadcast.bytes] = {record, {}, true};
  lids_in_use_[0] = true;
}

Memberships::Record Memberships::defaults_for(const Gid& group, QKey qkey) {
  constexpr uint8_t kLinkLocalScope = 2;
  const uint8_t scope = group.is_multicast() ? group.bytes[1] & 0xf : kLinkLocalScope;
  return {.group_gid = group,
          .qkey = qkey,
          .mtu = Selected::exactly(IBV_MTU_4096),
          .pkey = kDefaultPKey,
          .rate = Selected::exactly(path_rate_code(k4xEdr.total())),
          .lifetime = Selected::exactly(16),
          .scope_and_state = uint8_t(scope << 4)};
}

const Memberships::Record* Memberships::find(const Gid& group) const {
  const auto found = groups_.find(group.bytes);
  return found == groups_.end() ? nullptr : &found->second.record;
}

std::optional<Memberships::Record> Memberships::join(Member member, Record wanted, uint8_t state) {
  if (find(wanted.group_gid) == nullptr) {
    auto* free = std::find(lids_in_use_.begin(), lids_in_use_.end(), false);
    if (free == lids_in_use_.end()) return std::nullopt;
    const uint16_t lid = kFirstMulticastLid + (free - lids_in_use_.begin());
    wanted.lid = Lid{lid};
    const uint64_t scope = wanted.scope_and_state >> 4;
    for (uint64_t id = lid; wanted.group_gid == Gid{} || find(wanted.group_gid) != nullptr; ++id) {
      wanted.group_gid = Gid::with_prefix(0xff10'a01b'fe80'0000 | scope << 48, Guid{id});
    }
    groups_[wanted.group_gid.bytes] = {wanted};
    *free = true;
  }
  Group& group = groups_.at(wanted.group_gid.bytes);
  Joins& joins = group.members[member];
  for (size_t way = 0; way < joins.size(); ++way) {
    if ((state >> way & 1) != 0)
      joins[way] = member.process == fabric::ProcessId{} ? 1 : joins[way] + 1;
  }
  return record_for(group, member.host);
}

std::optional<Memberships::Record> Memberships::leave(Member member, const Gid& gid,
                                                      uint8_t state) {
  const auto group = groups_.find(gid.bytes);
  if (group == groups_.end() || !group->second.members.contains(member)) return std::nullopt;
  Joins& joins = group->second.members[member];
  const Joins before = joins;
  for (size_t way = 0; way < joins.size(); ++way) {
    if ((state >> way & 1) != 0 && joins[way] > 0) --joins[way];
  }
  if (joins == before) return std::nullopt;
  const Record record = record_for(group->second, member.host);
  if (joins == Joins{}) group->second.members.erase(member);
  drop_if_empty(group);
  return record;
}

void Memberships::remove(fabric::ProcessId process) {
  for (auto next = groups_.begin(); next != groups_.end();) {
    std::erase_if(next->second.members,
                  [&](const auto& member) { return member.first.process == process; });
    drop_if_empty(next++);
  }
}

void Memberships::drop_if_empty(Groups::iterator group) {
  if (group->second.permanent || !group->second.members.empty()) return;
  lids_in_use_[raw(group->second.record.lid.get()) - kFirstMulticastLid] = false;
  groups_.erase(group);
}

Memberships::Record Memberships::record_for(const Group& group, fabric::HostId host) const {
  Record record = group.record;
  record.port_gid = subnet_.port_of(host).gid();
  for (auto member = group.members.lower_bound({host});
       member != group.members.end() && member->first.host == host; ++member) {
    for (size_t way = 0; way < member->second.size(); ++way) {
      if (member->second[way] > 0) record.scope_and_state |= 1 << way;
    }
  }
  return record;
}

std::vector<Memberships::Record> Memberships::list(bool with_members) const {
  std::vector<Record> records;
  for (const auto& [gid, group] : groups_) {
    if (!with_members || group.members.empty()) {
      records.push_back(group.record);
      continue;
    }
    fabric::HostId last = fabric::kNoHost;
    for (const auto& [member, joins] : group.members) {
      if (std::exchange(last, member.host) != member.host)
        records.push_back(record_for(group, last));
    }
  }
  return records;
}

}  // namespace verbatim::subnet
