#include "ib/icrc.h"

#include <libdeflate.h>

#include "ib/big_endian.h"
#include "ib/packet.h"

namespace verbatim {
namespace {

/// The CRC takes each field that may change on the way as all ones.
template <size_t kBytes>
struct Ones {
  std::array<uint8_t, kBytes> bytes = [] {
    std::array<uint8_t, kBytes> ones{};
    ones.fill(0xff);
    return ones;
  }();
};

struct MaskedIpv4 {
  uint8_t version_and_words = 0x45;
  Ones<1> service;
  Big<uint16_t> length;
  Big<uint16_t> id;
  Big<uint16_t> dont_fragment = 0x4000;
  Ones<1> time_to_live;
  uint8_t protocol = 17;
  Ones<2> checksum;
  Big<uint32_t> source;
  Big<uint32_t> destination;
};

struct MaskedIpv6 {
  Big<uint32_t> version_class_and_label = 0x6fff'ffff;
  Big<uint16_t> length;
  uint8_t protocol = 17;
  Ones<1> hop_limit;
  Gid source;
  Gid destination;
};

template <class Ip>
struct alignas(16) MaskedHeaders {
  Ones<8> local_route;
  Ip ip;
  Big<uint16_t> source_port;
  Big<uint16_t> destination_port = kRocePort;
  Big<uint16_t> length;
  Ones<2> checksum;
  /// Each call into the CRC costs as much as a short packet does, so such a one is copied whole.
  std::array<std::byte, 64> packet;
};

constexpr size_t kUdpHeaderBytes = 8;
constexpr size_t kCongestionByte = 4;

uint32_t icrc_of(const Envelope& envelope, std::span<const std::byte> packet) {
  const auto length = static_cast<uint16_t>(kUdpHeaderBytes + packet.size());
  const std::span covered = packet.first(packet.size() - kIcrcBytes);
  const auto crc_after = [&]<class Ip>(MaskedHeaders<Ip>&& start) {
    start.source_port = envelope.source_port;
    start.length = length;
    const size_t copied = covered.size() <= start.packet.size() ? covered.size() : kBaseHeaderBytes;
    std::memcpy(start.packet.data(), covered.data(), copied);
    start.packet[kCongestionByte] = std::byte{0xff};
    const uint32_t crc = libdeflate_crc32(0, &start, offsetof(MaskedHeaders<Ip>, packet) + copied);
    const std::span rest = covered.subspan(copied);
    return rest.empty() ? crc : libdeflate_crc32(crc, rest.data(), rest.size());
  };
  if (!envelope.destination.is_ipv4()) {
    return crc_after(MaskedHeaders<MaskedIpv6>{
        .ip = {.length = length, .source = envelope.source, .destination = envelope.destination}});
  }
  return crc_after(MaskedHeaders<MaskedIpv4>{.ip = {.length = length + sizeof(MaskedIpv4),
                                                    .id = envelope.ip_id,
                                                    .source = envelope.source.ipv4(),
                                                    .destination = envelope.destination.ipv4()}});
}

// Polynomials modulo the CRC's, with the constant term in the top bit.

constexpr uint32_t kOne = 0x8000'0000;
constexpr uint32_t kModulus = 0xedb8'8320;

uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= -(a >> 31) & b;
    b = b >> 1 ^ (-(b & 1) & kModulus);
  }
  return product;
}

constexpr size_t kWordsFromId =
    (sizeof(MaskedIpv4) - offsetof(MaskedIpv4, id) + kUdpHeaderBytes - kIcrcBytes) / 4;

/// Entry n undoes what n words of zeros do to a CRC.
constexpr auto kRewind = [] {
  std::array<uint32_t, kWordsFromId + kMaxPacketBytes / 4 + 1> table{};
  uint32_t value = kOne;
  for (uint32_t& entry : table) {
    entry = value;
    for (int bit = 0; bit < 32; ++bit) {
      value = (value & kOne) != 0 ? (value ^ kModulus) << 1 | 1 : value << 1;
    }
  }
  return table;
}();

}  // namespace

void write_icrc(const Envelope& envelope, std::span<std::byte> packet) {
  const uint32_t crc = htole32(icrc_of(envelope, packet));
  std::memcpy(packet.last(kIcrcBytes).data(), &crc, sizeof crc);
}

std::optional<uint16_t> solve_icrc(const Envelope& envelope, std::span<const std::byte> packet) {
  uint32_t given = 0;
  std::memcpy(&given, packet.last(kIcrcBytes).data(), sizeof given);
  const uint32_t difference = le32toh(given) ^ icrc_of(envelope, packet);
  if (!envelope.destination.is_ipv4())
    return difference == 0 ? std::optional<uint16_t>(0) : std::nullopt;
  if (difference == 0) return envelope.ip_id;
  // A CRC is linear, so the difference is the CRC of the guess's error, followed by zeros.
  const uint32_t word = multiply(difference, kRewind.at(kWordsFromId + packet.size() / 4));
  return word <= UINT16_MAX ? std::optional<uint16_t>(envelope.ip_id ^ be16toh(word))
                            : std::nullopt;
}

}  // namespace verbatim
