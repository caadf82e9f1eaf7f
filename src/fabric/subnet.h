#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>

#include "ib/gid.h"
#include "ib/limits.h"
#include "os/mapping.h"

namespace verbatim::fabric {

enum class HostId : uint16_t {};
inline constexpr HostId kNoHost{0xffff};

/// What an adapter's atomics are serialised with: each other (o10-48), or everything (o10-49).
enum class AtomicLevel : uint8_t { kHca, kGlobal };

/// One adapter and its port.
struct Host {
  Guid guid;
  Lid lid;
  AtomicLevel atomics;
  uint8_t gid_count;
  uint8_t pkey_count;
  std::array<Gid, 4> gid_table;
  std::array<PKey, 2> pkey_table;
  std::atomic<uint32_t> bad_pkeys;
  std::atomic<uint32_t> bad_qkeys;

  std::span<const Gid> gids() const { return {gid_table.data(), gid_count}; }
  std::span<const PKey> pkeys() const { return {pkey_table.data(), pkey_count}; }
  std::optional<uint8_t> index_of(const Gid& gid) const;
};

/// A multicast group. The broker changes it while senders read it.
struct Group {
  Gid gid;
  Lid lid;
  std::atomic<uint32_t> member_count;
  /// Zero marks a free place. Members never move, so a place also records a sender's progress.
  std::array<std::atomic<QpNumber>, limits::kGroupMembers> members;
};

/// The adapters and multicast groups of one fabric, in shared memory. Only the broker writes it.
struct Subnet {
  static constexpr uint32_t kMaxHosts = 16384;

  LinkLayer link;
  std::atomic<uint32_t> host_count;
  std::atomic<uint32_t> group_count;
  std::array<Host, kMaxHosts> hosts;
  std::array<Group, limits::kMulticastGroups> groups;

  Host& operator[](HostId id) { return hosts[raw(id)]; }
  const Host& operator[](HostId id) const { return hosts[raw(id)]; }

  HostId add_host(AtomicLevel atomics);
  /// The adapter that an address reaches, or kNoHost. RoCE ignores the LID.
  HostId route(Lid lid, const std::optional<Gid>& gid) const;

  Group* find_group(const Gid& gid, Lid lid);
  void join(const Gid& gid, Lid lid, QpNumber qp);
  void leave(const Gid& gid, Lid lid, QpNumber qp);
};

}  // namespace verbatim::fabric
