#include "ib/packet.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ib/big_endian.h"

namespace verbatim {
namespace {

/// What the low five bits of a packet's opcode stand for.
struct Operation {
  enum Place : uint8_t { kMiddle, kFirst, kLast, kOnly };

  uint8_t code;
  Packet::Kind kind;
  Place place;
  Opcode opcode{};
};

constexpr auto kOperations = std::to_array<Operation>({
    {0x00, Packet::kRequest, Operation::kFirst, Opcode::kSend},
    {0x01, Packet::kRequest, Operation::kMiddle, Opcode::kSend},
    {0x02, Packet::kRequest, Operation::kLast, Opcode::kSend},
    {0x03, Packet::kRequest, Operation::kLast, Opcode::kSendWithImmediate},
    {0x04, Packet::kRequest, Operation::kOnly, Opcode::kSend},
    {0x05, Packet::kRequest, Operation::kOnly, Opcode::kSendWithImmediate},
    {0x06, Packet::kRequest, Operation::kFirst, Opcode::kWrite},
    {0x07, Packet::kRequest, Operation::kMiddle, Opcode::kWrite},
    {0x08, Packet::kRequest, Operation::kLast, Opcode::kWrite},
    {0x09, Packet::kRequest, Operation::kLast, Opcode::kWriteWithImmediate},
    {0x0a, Packet::kRequest, Operation::kOnly, Opcode::kWrite},
    {0x0b, Packet::kRequest, Operation::kOnly, Opcode::kWriteWithImmediate},
    {0x0c, Packet::kRequest, Operation::kOnly, Opcode::kRead},
    {0x0d, Packet::kReadResponse, Operation::kFirst},
    {0x0e, Packet::kReadResponse, Operation::kMiddle},
    {0x0f, Packet::kReadResponse, Operation::kLast},
    {0x10, Packet::kReadResponse, Operation::kOnly},
    {0x11, Packet::kAcknowledgement, Operation::kOnly},
    {0x12, Packet::kAtomicResponse, Operation::kOnly},
    {0x13, Packet::kRequest, Operation::kOnly, Opcode::kCompareSwap},
    {0x14, Packet::kRequest, Operation::kOnly, Opcode::kFetchAdd},
    {0x16, Packet::kRequest, Operation::kLast, Opcode::kSendWithInvalidate},
    {0x17, Packet::kRequest, Operation::kOnly, Opcode::kSendWithInvalidate},
    {0x1c, Packet::kRequest, Operation::kOnly, Opcode::kFlush},
    {0x1d, Packet::kRequest, Operation::kOnly, Opcode::kAtomicWrite},
});

/// By the upper three bits of a packet's opcode.
constexpr std::array<Transport, 8> kServices{Transport::kRc, Transport::kUc,   Transport::kNone,
                                             Transport::kUd, Transport::kNone, Transport::kXrcSend};

struct BaseHeader {
  static constexpr uint8_t kSolicited = 0x80;
  static constexpr uint8_t kMigrated = 0x40;
  static constexpr uint8_t kVersionMask = 0x0f;
  static constexpr uint8_t kWantsAck = 0x80;

  uint8_t opcode;
  uint8_t flags;
  Big<PKey> pkey;
  uint8_t congestion;
  Big<QpNumber, 3> destination;
  uint8_t ack_flags;
  Big<Psn, 3> psn;
};
static_assert(sizeof(BaseHeader) == kBaseHeaderBytes);

constexpr auto kOperationByCode = [] {
  std::array<const Operation*, 32> table{};
  for (const Operation& one : kOperations) table[one.code] = &one;
  return table;
}();

/// By kind, opcode and place.
constexpr auto kCodes = [] {
  std::array<std::array<std::array<uint8_t, 4>, kOpcodeCount>, 4> table{};
  for (const Operation& one : kOperations) table[one.kind][raw(one.opcode)][one.place] = one.code;
  return table;
}();

uint8_t opcode_of(const Packet& packet) {
  const int place = (packet.first ? Operation::kFirst : 0) | (packet.last ? Operation::kLast : 0);
  const Opcode opcode = packet.kind == Packet::kRequest ? packet.shown_opcode() : Opcode{};
  const auto service = std::ranges::find(kServices, packet.transport) - kServices.begin();
  return service << 5 | kCodes[packet.kind][raw(opcode)][place];
}

/// Stands in for a field that lies in the packet in another form than in a Packet.
template <class Get, class Set>
struct Converted {
  Get get;
  Set set;
};

/// Calls `field` with each field of the extended headers, in their order.
template <class Visitor>
void visit_fields(Packet& packet, Visitor field) {
  const auto plain = [&]<class T>(T& value) {
    field(Converted{[&] { return value; }, [&](T read) { value = read; }});
  };
  if (packet.kind != Packet::kRequest) {
    if (!packet.first && !packet.last) return;
    field(
        Converted{[&] {
                    return uint32_t{packet.syndrome.kind} << 29 |
                           uint32_t{packet.syndrome.value} << 24 | (packet.messages & kLow24Bits);
                  },
                  [&](uint32_t word) {
                    packet.syndrome = {Syndrome::Kind(word >> 29 & 3), uint8_t(word >> 24 & 0x1f)};
                    packet.messages = word & kLow24Bits;
                  }});
    if (packet.kind == Packet::kAtomicResponse) plain(packet.operand);
    return;
  }
  const auto qp_number = [&](QpNumber& number) {
    field(Converted{[&] { return raw(number); },
                    [&](uint32_t word) { number = QpNumber{word & kLow24Bits}; }});
  };
  const Opcode opcode = packet.opcode;
  if (packet.transport == Transport::kUd) {
    plain(packet.qkey);
    qp_number(packet.source);
  }
  if (packet.transport == Transport::kXrcSend) qp_number(packet.srq);
  if (opcode == Opcode::kFlush) {
    field(
        Converted{[&] { return (packet.immediate & 0xf) | (packet.immediate >> 8 & 3) << 4; },
                  [&](uint32_t word) { packet.immediate = (word & 0xf) | (word >> 4 & 3) << 8; }});
  }
  if (packet.first && !is_in(opcode, kSends)) {
    plain(packet.address);
    plain(packet.rkey);
    if (!is_in(opcode, kAtomics)) plain(packet.length);
  }
  if (is_in(opcode, kAtomics)) {
    plain(opcode == Opcode::kFetchAdd ? packet.operand : packet.swap);
    plain(opcode == Opcode::kFetchAdd ? packet.swap : packet.operand);
  }
  if (!packet.last) return;
  if (opcode == Opcode::kSendWithInvalidate) plain(packet.immediate);
  if (is_in(opcode, set_of(Opcode::kSendWithImmediate, Opcode::kWriteWithImmediate))) {
    field(Converted{[&] { return be32toh(packet.immediate); },
                    [&](uint32_t word) { packet.immediate = htobe32(word); }});
  }
}

bool has_payload(const Packet& packet) {
  return packet.kind == Packet::kRequest
             ? is_in(packet.opcode, kSends | kWrites | set_of(Opcode::kAtomicWrite))
             : packet.kind == Packet::kReadResponse;
}

bool is_allowed(const Packet& packet) {
  if (packet.transport == Transport::kNone) return false;
  if (packet.kind != Packet::kRequest) return is_reliable(packet.transport);
  return is_in(packet.opcode, opcodes_of(packet.transport)) &&
         (packet.transport != Transport::kUd || (packet.first && packet.last));
}

}  // namespace

[[gnu::flatten]] uint32_t Packet::header_bytes() const {
  uint32_t bytes = kBaseHeaderBytes;
  Packet copy = *this;
  visit_fields(copy, [&](const auto& field) { bytes += sizeof field.get(); });
  return bytes;
}

[[gnu::flatten]] std::byte* Packet::write(std::byte* start, uint32_t payload) const {
  const auto put = [&](const auto& bytes) {
    std::memcpy(start, &bytes, sizeof bytes);
    start += sizeof bytes;
  };
  const uint32_t padding = -payload % 4;
  put(BaseHeader{
      opcode_of(*this),
      uint8_t((solicited ? BaseHeader::kSolicited : 0) | BaseHeader::kMigrated | padding << 4),
      pkey, 0, destination, wants_ack ? BaseHeader::kWantsAck : uint8_t{0}, psn});
  Packet copy = *this;
  visit_fields(copy, [&](const auto& field) { put(Big(field.get())); });
  std::memset(start + payload, 0, padding);
  return start;
}

[[gnu::flatten]] std::optional<ParsedPacket> ParsedPacket::parse(std::span<const std::byte> bytes) {
  if (bytes.size() < kBaseHeaderBytes + kIcrcBytes || bytes.size() > kMaxPacketBytes ||
      bytes.size() % 4 != 0) {
    return std::nullopt;
  }
  const auto take = [&]<class Field>(Field field) {
    std::memcpy(&field, bytes.data(), sizeof field);
    bytes = bytes.subspan(sizeof field);
    return field;
  };
  const auto base = take(BaseHeader{});
  const Operation* operation = kOperationByCode[base.opcode & 0x1f];
  if (operation == nullptr || (base.flags & BaseHeader::kVersionMask) != 0) {
    return std::nullopt;
  }
  ParsedPacket packet{{.transport = kServices[base.opcode >> 5],
                       .kind = operation->kind,
                       .opcode = operation->opcode,
                       .first = (operation->place & Operation::kFirst) != 0,
                       .last = (operation->place & Operation::kLast) != 0,
                       .solicited = (base.flags & BaseHeader::kSolicited) != 0,
                       .wants_ack = (base.ack_flags & BaseHeader::kWantsAck) != 0,
                       .pkey = base.pkey,
                       .destination = base.destination,
                       .psn = base.psn}};
  const uint32_t trailer = (base.flags >> 4 & 3) + kIcrcBytes;
  if (!is_allowed(packet) || kBaseHeaderBytes + bytes.size() < packet.header_bytes() + trailer) {
    return std::nullopt;
  }
  visit_fields(packet, [&](const auto& field) { field.set(take(Big<decltype(field.get())>{})); });
  packet.payload = bytes.first(bytes.size() - trailer);
  const size_t longest = has_payload(packet) ? limits::kMtuBytes : 0;
  return packet.payload.size() <= longest ? std::optional(packet) : std::nullopt;
}

}  // namespace verbatim
