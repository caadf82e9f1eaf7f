#pragma once

#include <optional>
#include <span>

#include "ib/limits.h"
#include "ib/opcodes.h"

/// Transport packets: everything from the base transport header up to the invariant CRC.
namespace verbatim {

inline constexpr uint32_t kBaseHeaderBytes = 12;
/// An XRC atomic's.
inline constexpr uint32_t kMaxHeaderBytes = 44;
inline constexpr uint32_t kIcrcBytes = 4;
inline constexpr uint32_t kMaxPacketBytes = kMaxHeaderBytes + limits::kMtuBytes + kIcrcBytes;

/// These get a response of their own, for which no ACK can stand in.
inline constexpr OpcodeSet kAnswered = kFetches | set_of(Opcode::kFlush, Opcode::kAtomicWrite);

/// What an acknowledgement says.
struct Syndrome {
  enum Kind : uint8_t { kAck, kNotReady, kReserved, kNak };
  enum Nak : uint8_t { kSequence, kInvalidRequest, kAccess, kOperation };
  static constexpr uint8_t kUnlimitedCredits = 31;

  Kind kind = kAck;
  /// Credits, an RNR timer or a Nak.
  uint8_t value = kUnlimitedCredits;
};

/// A packet's headers. Only the fields that its kind, opcode and transport use mean anything.
struct Packet {
  enum Kind : uint8_t { kRequest, kReadResponse, kAcknowledgement, kAtomicResponse };

  Transport transport{};  ///< The requester's.
  Kind kind{};
  Opcode opcode{};  ///< A request's.
  bool first = true;
  bool last = true;
  bool solicited = false;
  bool wants_ack = false;
  PKey pkey{};
  QpNumber destination{};
  Psn psn{};

  QpNumber source{};  ///< A datagram's.
  QKey qkey{};
  QpNumber srq{};
  RemoteAddress address{};
  RKey rkey{};
  uint32_t length = 0;  ///< Of a whole Write, Read or flush.
  /// As in verbs: in network byte order, or the key to invalidate, or a flush's type and, a byte
  /// above that, its level.
  uint32_t immediate = 0;
  uint64_t operand = 0;  ///< What an atomic adds or compares, or in its response what it found.
  uint64_t swap = 0;
  Syndrome syndrome;
  uint32_t messages = 0;  ///< How many the responder has finished, in 24 bits.

  /// Only the last packet of a message shows an immediate or a key to invalidate.
  Opcode shown_opcode() const {
    if (last) return opcode;
    return is_in(opcode, kSends) ? Opcode::kSend : Opcode::kWrite;
  }
  uint32_t header_bytes() const;
  /// With the padding and the invariant CRC.
  uint32_t total_bytes(uint32_t payload) const {
    return header_bytes() + (payload + 3) / 4 * 4 + kIcrcBytes;
  }
  /// Writes the headers and the padding around a payload of this size, and returns its place.
  std::byte* write(std::byte* start, uint32_t payload) const;
};

struct ParsedPacket : Packet {
  std::span<const std::byte> payload;

  /// `bytes` end with the invariant CRC, which is not checked. Gives nothing for an unknown opcode
  /// or version, or a length that does not suit the opcode.
  static std::optional<ParsedPacket> parse(std::span<const std::byte> bytes);
};

/// How far `later` is after `earlier`. Half of all PSNs count as before.
constexpr int32_t operator-(Psn later, Psn earlier) {
  return static_cast<int32_t>((raw(later) - raw(earlier)) << 8) >> 8;
}

}  // namespace verbatim
