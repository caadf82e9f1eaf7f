#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>

#include "ib/numbers.h"

namespace verbatim {

enum class LinkLayer : uint8_t { kInfiniBand, kRoce };

/// A global identifier, in network byte order.
struct Gid {
  std::array<uint8_t, 16> bytes;

  static Gid from(const ibv_gid& gid) { return std::bit_cast<Gid>(gid); }
  static Gid with_prefix(uint64_t prefix, Guid guid) {
    return std::bit_cast<Gid>(std::array<uint64_t, 2>{htobe64(prefix), htobe64(raw(guid))});
  }
  /// The IPv4-mapped form of an address in host byte order.
  static Gid from_ipv4(uint32_t address) {
    return with_prefix(0, Guid{uint64_t{0xffff} << 32 | address});
  }

  ibv_gid to_verbs() const { return std::bit_cast<ibv_gid>(*this); }
  uint32_t ipv4() const {
    const auto words = std::bit_cast<std::array<uint32_t, 4>>(*this);
    return be32toh(words[3]);
  }
  bool is_ipv4() const { return *this == from_ipv4(ipv4()); }
  bool is_link_local() const { return bytes[0] == 0xfe && bytes[1] >> 6 == 2; }
  bool is_multicast() const { return bytes[0] == 0xff || (is_ipv4() && ipv4() >> 28 == 0xe); }
  /// Comparing the bytes would be a call to memcmp().
  bool operator==(const Gid& other) const {
    return std::bit_cast<__uint128_t>(*this) == std::bit_cast<__uint128_t>(other);
  }
};

/// As an IP address.
std::string to_string(const Gid& ip);

}  // namespace verbatim
