#pragma once

#include <netinet/in.h>

#include "fabric/processes.h"
#include "ib/cm_services.h"
#include "subnet/directory.h"

/// How the names in connection management map to a fabric's hosts and processes. The broker and
/// the processes agree on this.
namespace verbatim::cm {

/// A communication id starts with its process's place in the table, so the broker needs no state
/// to sort a message. The process chooses the other bits.
inline constexpr uint32_t kIdsPerProcess = (uint64_t{1} << 32) / fabric::Processes::kMax;

constexpr CommunicationId first_id_of(fabric::ProcessId process) {
  return CommunicationId{raw(process) % fabric::Processes::kMax * kIdsPerProcess};
}

inline fabric::ProcessId process_of(const fabric::Processes& processes, CommunicationId id) {
  return processes.table[raw(id) / kIdsPerProcess].id;
}

inline bool is_loopback(const Gid& ip) {
  return ip.is_ipv4() ? ip.ipv4() >> 24 == IN_LOOPBACKNET : ip == Gid::with_prefix(0, Guid{1});
}

/// The host that has this IPv4 address or GID, or kNoHost.
inline fabric::HostId host_with(const fabric::Subnet& subnet, const Gid& ip) {
  return ip.is_ipv4() ? subnet::host_with_ipv4(subnet, ip.ipv4()) : subnet.present_host_with(ip);
}

/// Whether the address is one host's alone. Any other may be a listener's on any host, even
/// 127.0.0.1, which is also the first host's.
inline bool names_one_host(const fabric::Subnet& subnet, const Gid& ip) {
  return ip != Gid::from_ipv4(INADDR_LOOPBACK) && host_with(subnet, ip) != fabric::kNoHost;
}

}  // namespace verbatim::cm
