#pragma once

#include <optional>

#include "fabric/connection.h"
#include "ib/sa_records.h"

/// What a connection manager asks of its subnet, answered without a MAD.
namespace verbatim::subnet {

/// The address is in host byte order, and serves on either link layer. Gives kNoHost if none has
/// it.
fabric::HostId host_with_ipv4(const fabric::Subnet& subnet, uint32_t address);

/// Where an external manager's SA is asked. Gives nothing while the built-in manager runs, as it
/// always does on RoCE: only then do the functions below speak for the SA. LID 0 means that no
/// manager has come to this host yet.
std::optional<MadAddress> external_administrator(const fabric::Subnet& subnet, fabric::HostId host);

/// Gives nothing if the ports cannot reach each other in that partition. RoCE's LIDs are zero.
std::optional<PathRecord> find_path(const fabric::Subnet& subnet, fabric::HostId from,
                                    const Gid& to, PKey partition = kDefaultPKey);

/// Joins the caller's host to a group, which is created with `qkey` if it is new. Joins are
/// counted, and end with the process. Both throw the broker's refusal.
MulticastMemberRecord join_group(
    fabric::Connection& broker, const Gid& group, QKey qkey,
    MulticastMemberRecord::JoinState state = MulticastMemberRecord::kFull);
void leave_group(fabric::Connection& broker, const Gid& group,
                 MulticastMemberRecord::JoinState state = MulticastMemberRecord::kFull);

}  // namespace verbatim::subnet
