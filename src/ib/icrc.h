#pragma once

#include <optional>
#include <span>

#include "ib/gid.h"

/// RoCEv2's invariant CRC, which also covers parts of the IP and UDP headers (A17.3.3).
namespace verbatim {

inline constexpr uint16_t kRocePort = 4791;

/// What the CRC covers of the headers around a packet. IPv4's "don't fragment" is taken as set.
struct Envelope {
  Gid source;
  Gid destination;
  uint16_t source_port = kRocePort;
  uint16_t ip_id = 0;  ///< IPv6 has none.
};

/// Both take a packet from its base transport header to its end, the CRC's place included.
void write_icrc(const Envelope& envelope, std::span<std::byte> packet);

/// A UDP socket does not show the IPv4 ID. This gives the one ID, if any, that makes the CRC right.
/// That is quickest if the envelope has guessed it.
std::optional<uint16_t> solve_icrc(const Envelope& envelope, std::span<const std::byte> packet);

}  // namespace verbatim
