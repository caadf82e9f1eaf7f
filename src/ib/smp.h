#pragma once

#include "ib/mad.h"

/// Subnet management packets and their attributes. Bit fields start at a byte's low end.
namespace verbatim {

inline constexpr uint16_t kLastUnicastLid = 0xbfff;
inline constexpr uint16_t kFirstMulticastLid = 0xc000;
inline constexpr uint64_t kDefaultGidPrefix = 0xfe80'0000'0000'0000;
/// A forwarding table's entry for a LID that leads nowhere.
inline constexpr uint8_t kNoExit = 255;

enum class SmpAttribute : uint16_t {
  kNotice = 0x02,
  kNodeDescription = 0x10,
  kNodeInfo = 0x11,
  kSwitchInfo = 0x12,
  kGuidInfo = 0x14,
  kPortInfo = 0x15,
  kPKeyTable = 0x16,
  kLaneMap = 0x17,
  kLaneArbitration = 0x18,
  kLinearForwarding = 0x19,
  kMulticastForwarding = 0x1b,
  kSmInfo = 0x20,
  kMellanoxPortInfo = 0xff90,
};

/// The values of a MAD's status that all classes share.
enum class AgentStatus : uint16_t {
  kSuccess = 0,
  kBadVersion = 0x04,
  kBadMethod = 0x08,
  kBadAttribute = 0x0c,
  kBadValue = 0x1c,
};

using SmpData = std::array<uint8_t, 64>;

/// A LID-routed SMP has only the key and the data.
struct Smp {
  /// In the status of a directed SMP that is on its way back.
  static constexpr uint16_t kReturning = 0x8000;

  MadHeader header;
  Big<uint64_t> key;
  Big<Lid> directed_source;
  Big<Lid> directed_destination;
  std::array<uint8_t, 28> reserved;
  SmpData data;
  std::array<uint8_t, 64> initial_path;
  std::array<uint8_t, 64> return_path;

  uint8_t hop_count() const { return header.class_specific & 0xff; }
  void set_hop_pointer(uint8_t hop) { header.class_specific = uint16_t(hop << 8 | hop_count()); }

  template <class Attribute>
  Attribute read() const {
    Attribute attribute;
    std::memcpy(&attribute, data.data(), sizeof attribute);
    return attribute;
  }
  template <class Attribute>
  void write(const Attribute& attribute) {
    static_assert(sizeof attribute <= sizeof data);
    data = {};
    std::memcpy(data.data(), &attribute, sizeof attribute);
  }
};

enum class NodeType : uint8_t { kAdapter = 1, kSwitch, kRouter };
/// The numbers are those of verbs too. A Set gives kSame to leave a state alone.
enum class PortState : uint8_t { kSame, kDown, kInit, kArmed, kActive };
enum class PhysicalState : uint8_t { kSame, kSleep, kPolling, kDisabled, kLinkUp = 5 };

using NodeDescription = std::array<char, 64>;

struct NodeInfo {
  uint8_t base_version;
  uint8_t class_version;
  NodeType type;
  uint8_t port_count;
  Big<Guid> system_guid;
  Big<Guid> guid;
  Big<Guid> port_guid;
  Big<uint16_t> partition_capacity;
  Big<uint16_t> device_id;
  Big<uint32_t> revision;
  uint8_t local_port;
  Big<uint32_t, 3> vendor_id;
};

struct SwitchInfo {
  Big<uint16_t> linear_capacity;
  Big<uint16_t> random_capacity;
  Big<uint16_t> multicast_capacity;
  Big<Lid> linear_top;
  std::array<uint8_t, 3> default_ports;
  uint8_t optimised_lane_maps : 2, ports_changed : 1, lifetime : 5;
  Big<uint16_t> lids_per_port;
  Big<uint16_t> partition_capacity;
  uint8_t : 3, enhanced_port0 : 1, raw_filters : 2, enforces_outbound : 1, enforces_inbound : 1;
  uint8_t reserved;
  Big<Lid> multicast_top;
};

struct PortInfo {
  Big<uint64_t> key;
  Big<uint64_t> gid_prefix;
  Big<Lid> lid;
  Big<Lid> manager_lid;
  Big<uint32_t> capabilities;  ///< ibv_port_cap_flags.
  Big<uint16_t> diagnostic_code;
  Big<uint16_t> key_lease;
  uint8_t local_port;
  uint8_t width_enabled;
  uint8_t width_supported;
  uint8_t width_active;
  PortState state : 4;
  uint8_t speed_supported : 4;
  uint8_t down_default : 4;
  PhysicalState physical_state : 4;
  uint8_t lmc : 3, : 3, key_protection : 2;
  uint8_t speed_enabled : 4, speed_active : 4;
  uint8_t manager_level : 4, neighbour_mtu : 4;
  uint8_t init_type : 4, lane_capacity : 4;
  uint8_t high_limit;
  uint8_t high_arbitration_capacity;
  uint8_t low_arbitration_capacity;
  uint8_t mtu_capacity : 4, init_reply : 4;
  uint8_t stall_limits;
  uint8_t raw_filters : 2, enforces_outbound : 1, enforces_inbound : 1, operational_lanes : 4;
  Big<uint16_t> key_violations;
  Big<uint16_t> pkey_violations;
  Big<uint16_t> qkey_violations;
  uint8_t guid_capacity;
  uint8_t subnet_timeout : 5, trap_suppression : 2, reregister : 1;
  uint8_t response_time;
  uint8_t error_thresholds;
  Big<uint16_t> credit_hint;
  Big<uint32_t> round_trip;
  Big<uint16_t> capabilities2;  ///< ibv_port_cap_flags2.
  uint8_t extended_supported : 4, extended_active : 4;
  uint8_t extended_enabled;
};

struct SmInfo {
  static constexpr uint8_t kMaster = 3;

  Big<Guid> guid;
  Big<uint64_t> key;
  Big<uint32_t> activity;
  uint8_t state : 4, priority : 4;
};

enum class TrapNumber : uint16_t { kLinkChanged = 128, kCapabilitiesChanged = 144 };

struct Notice {
  static constexpr uint8_t kUrgent = 0x81;
  static constexpr uint8_t kInformation = 0x84;

  uint8_t kind;
  Big<NodeType, 3> producer;
  Big<TrapNumber> number;
  Big<Lid> issuer;
  Big<uint16_t> count;
  // The details of both our traps.
  Big<Lid> switch_lid;
  Big<Lid> port_lid;
  Big<uint16_t> other_changes;
  Big<uint32_t> capabilities;
};

/// What each class's agent says of itself. We redirect nothing, so the rest stays zero.
struct ClassPortInfo {
  uint8_t base_version;
  uint8_t class_version;
  Big<uint16_t> capabilities;
  Big<uint32_t> response_time;
  std::array<uint8_t, 64> redirection;
};

static_assert(sizeof(Smp) == Mad::kBytes && sizeof(NodeInfo) == 40 && sizeof(SwitchInfo) == 20 &&
              sizeof(PortInfo) == 64);

}  // namespace verbatim
