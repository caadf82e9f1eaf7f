#pragma once

#include "cm/identifier.h"

namespace verbatim::cm {

/// The multicast groups that a process's ids have joined. Everything here needs a turn.
class Memberships {
 public:
  explicit Memberships(Manager& manager) : manager_(manager) {}

  Handle join(Identifier& id, const Address& group, bool send_only, uint64_t uid);
  /// Returns how many of the join's events the program has fetched.
  uint32_t leave(const Channel& channel, Handle handle);
  void leave_all(const Identifier& id);

  /// Returns the program's own name for the join that an event is about.
  uint64_t note_fetched(Handle handle);

 private:
  struct Join {
    Handle id;
    uint64_t uid;
    uint32_t events_fetched;
    std::optional<MulticastMemberRecord> granted;
  };

  void answered(Handle handle, const MulticastMemberRecord& record, int error);
  void end(Handle handle);

  Manager& manager_;
  std::map<Handle, Join> joins_;
  std::set<std::pair<Handle, Handle>> by_id_;
};

/// The GID of the group that an address stands for. Zero asks the manager for a new group.
Gid group_gid(LinkLayer link, PortSpace space, PKey partition, const Address& group);

}  // namespace verbatim::cm
