#pragma once

#include <map>
#include <vector>

#include "fabric/processes.h"
#include "fabric/subnet.h"
#include "ib/sa_records.h"

namespace verbatim::subnet {

/// The multicast groups that the built-in SA knows: their LIDs, their parameters and who has
/// joined.
class Memberships {
 public:
  using Record = MulticastMemberRecord;

  struct Member {
    fabric::HostId host;
    /// Zero for a join by MAD. That is the whole port's: it is not counted, and outlives its
    /// sender.
    fabric::ProcessId process;

    auto operator<=>(const Member&) const = default;
  };

  explicit Memberships(const fabric::Subnet& subnet);

  /// What a new group has where its creator does not say.
  static Record defaults_for(const Gid& group, QKey qkey);

  const Record* find(const Gid& group) const;
  /// Creates the group from `wanted` if it is new; a GID of zero is chosen here. Gives nothing if
  /// no LID is free.
  std::optional<Record> join(Member member, Record wanted, uint8_t state);
  /// Gives nothing if the member has not joined in any of these ways.
  std::optional<Record> leave(Member member, const Gid& group, uint8_t state);
  void remove(fabric::ProcessId process);

  /// A record for each group, or for each port in each.
  std::vector<Record> list(bool with_members) const;

 private:
  /// How often a member has joined in each of the four ways.
  using Joins = std::array<uint32_t, 4>;
  struct Group {
    Record record;
    std::map<Member, Joins> members;
    bool permanent;
  };
  using Groups = std::map<std::array<uint8_t, 16>, Group>;

  Record record_for(const Group& group, fabric::HostId host) const;
  void drop_if_empty(Groups::iterator group);

  const fabric::Subnet& subnet_;
  Groups groups_;
  std::array<bool, limits::kMulticastGroups> lids_in_use_{};
};

}  // namespace verbatim::subnet
