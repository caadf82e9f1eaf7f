#pragma once

#include "ib/mad.h"

/// Subnet administration's MADs, and the records that clients of the SA use most.
namespace verbatim {

inline constexpr uint8_t kSaClassVersion = 2;
inline constexpr MadMethod kSaGetTable{0x12};
inline constexpr MadMethod kSaDelete{0x15};

enum class SaAttribute : uint16_t {
  kClassPortInfo = 0x01,
  kNode = 0x11,
  kPortInfo = 0x12,
  kSwitchInfo = 0x14,
  kLinearForwarding = 0x15,
  kSmInfo = 0x18,
  kLink = 0x20,
  kPKeyTable = 0x33,
  kPath = 0x35,
  kMulticastMember = 0x38,
};

/// The SA's own values of a MAD's status.
enum class SaStatus : uint16_t {
  kSuccess = 0,
  kNoResources = 0x100,
  kInvalidRequest = 0x200,
  kNoRecords = 0x300,
  kTooManyRecords = 0x400,
  kInvalidGid = 0x500,
  kTooFewComponents = 0x600,
};

/// Follows the RMPP header. Offsets are from the end of the MAD's header.
struct SaHeader {
  static constexpr size_t kOffset = 12;
  static constexpr size_t kRecordOffset = 32;

  Big<uint64_t> key;
  Big<uint16_t> record_words;  ///< From one record to the next, in units of 8 bytes.
  Big<uint16_t> reserved;
  Big<uint64_t> components;  ///< A bit for each field of the record that the request gives.
};

/// An MTU, a rate or a packet lifetime, under two bits that say how a query compares it.
struct Selected {
  enum Selector : uint8_t { kGreater, kLess, kExactly, kBest };

  uint8_t bits;

  static constexpr Selected exactly(uint8_t value) { return {uint8_t(kExactly << 6 | value)}; }
  Selector selector() const { return Selector(bits >> 6); }
  uint8_t value() const { return bits & 0x3f; }
};

struct PathRecord {
  /// Bits of SaHeader::components. Each selector's bit is the one below its value's.
  enum Component : uint64_t {
    kServiceId = 3,
    kDestinationGid = 1 << 2,
    kSourceGid = 1 << 3,
    kDestinationLid = 1 << 4,
    kSourceLid = 1 << 5,
    kFlowLabel = 1 << 8,
    kHopLimit = 1 << 9,
    kTrafficClass = 1 << 10,
    kReversible = 1 << 11,
    kPathCount = 1 << 12,
    kPKey = 1 << 13,
    kServiceLevel = 1 << 15,
    kMtu = 1 << 17,
    kRate = 1 << 19,
    kLifetime = 1 << 21,
  };
  static constexpr uint8_t kIsReversible = 0x80;

  Big<uint64_t> service_id;
  Gid destination_gid;
  Gid source_gid;
  Big<Lid> destination_lid;
  Big<Lid> source_lid;
  Big<uint32_t, 3> flow_label;  ///< In the low 20 bits.
  uint8_t hop_limit;
  uint8_t traffic_class;
  uint8_t reversible_and_count;
  Big<PKey> pkey;
  Big<uint16_t> service_level;  ///< In the low 4 bits, under the QoS class.
  Selected mtu;
  Selected rate;
  Selected lifetime;
  uint8_t preference;
  std::array<uint8_t, 6> reserved;
};

struct MulticastMemberRecord {
  enum Component : uint64_t {
    kGroupGid = 1 << 0,
    kPortGid = 1 << 1,
    kQKey = 1 << 2,
    kLid = 1 << 3,
    kMtu = 1 << 5,
    kTrafficClass = 1 << 6,
    kPKey = 1 << 7,
    kRate = 1 << 9,
    kLifetime = 1 << 11,
    kServiceLevel = 1 << 12,
    kFlowLabel = 1 << 13,
    kHopLimit = 1 << 14,
    kScope = 1 << 15,
    kJoinState = 1 << 16,
    /// What any join or leave must give, and what a join that creates its group must.
    kToJoin = kGroupGid | kPortGid | kJoinState,
    kToCreate = kToJoin | kQKey | kTrafficClass | kPKey | kServiceLevel | kFlowLabel,
  };
  enum JoinState : uint8_t { kFull = 1, kNonMember = 2, kSendOnly = 4, kSendOnlyFull = 8 };

  Gid group_gid;
  Gid port_gid;
  Big<QKey> qkey;
  Big<Lid> lid;
  Selected mtu;
  uint8_t traffic_class;
  Big<PKey> pkey;
  Selected rate;
  Selected lifetime;
  Big<uint32_t, 3> level_and_flow;  ///< The service level, over 20 bits of flow label.
  uint8_t hop_limit;
  uint8_t scope_and_state;
  std::array<uint8_t, 3> reserved;

  uint8_t join_state() const { return scope_and_state & 0xf; }
};

static_assert(sizeof(SaHeader) == 20 && sizeof(PathRecord) == 64 &&
              sizeof(MulticastMemberRecord) == 52);

}  // namespace verbatim
