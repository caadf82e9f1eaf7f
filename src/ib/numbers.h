#pragma once

#include <cstdint>
#include <type_traits>

namespace verbatim {

/// The specification's numbers, each a type of its own so that none can stand in for another.
enum class LKey : uint32_t {};
enum class RKey : uint32_t {};
enum class QKey : uint32_t {};
enum class PKey : uint16_t {};
enum class QpNumber : uint32_t {};
enum class Lid : uint16_t {};
enum class Guid : uint64_t {};
/// An address as a peer names it. It means something only together with an RKey.
enum class RemoteAddress : uint64_t {};
/// A packet sequence number: 24 bits that wrap.
enum class Psn : uint32_t {};

template <class Number>
constexpr auto raw(Number number) {
  return static_cast<std::underlying_type_t<Number>>(number);
}

inline constexpr uint32_t kLow24Bits = 0xffffff;
inline constexpr QpNumber kMulticastQp{kLow24Bits};
inline constexpr PKey kDefaultPKey{0xffff};

constexpr Psn operator+(Psn psn, uint32_t packets) {
  return Psn{(raw(psn) + packets) & kLow24Bits};
}

constexpr bool is_multicast(Lid lid) { return raw(lid) >= 0xc000 && raw(lid) != 0xffff; }

/// A Q_Key with its top bit set in a work request stands for the QP's own.
constexpr bool is_controlled(QKey key) { return (raw(key) >> 31) != 0; }

inline constexpr uint16_t kFullMember = 0x8000;
/// Partition 0 marks an empty place in a table.
constexpr bool is_valid(PKey key) { return (raw(key) & ~kFullMember) != 0; }

/// Two ports may talk if they are in one partition and at least one is a full member of it.
constexpr bool may_communicate(PKey a, PKey b) {
  return ((raw(a) ^ raw(b)) & ~kFullMember) == 0 && ((raw(a) | raw(b)) & kFullMember) != 0;
}

}  // namespace verbatim
