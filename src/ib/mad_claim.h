#pragma once

#include "ib/mad.h"

/// How a host decides which of its clients gets a MAD.
namespace verbatim {

/// Names a client on its host. It is the upper half of the TID of each of the client's requests,
/// and so brings the responses back.
enum class ClientNumber : uint32_t {};

constexpr ClientNumber client_of(TransactionId id) {
  return ClientNumber{static_cast<uint32_t>(raw(id) >> 32)};
}
constexpr TransactionId with_client(TransactionId id, ClientNumber client) {
  return TransactionId{uint64_t{raw(client)} << 32 | static_cast<uint32_t>(raw(id))};
}

/// A vendor's 24-bit identifier.
enum class Oui : uint32_t {};

/// Vendors share these classes, so each packet names its vendor.
constexpr bool has_oui(MadClass mad_class) {
  return raw(mad_class) >= 0x30 && raw(mad_class) <= 0x4f;
}

/// The requests that a client serves. It may be none.
struct MadClaim {
  MadClass mad_class;
  uint8_t class_version;
  Oui oui;  ///< Zero unless has_oui().
  std::array<uint64_t, 2> methods;

  /// The least claim that covers a request.
  static MadClaim of(const Mad& request) {
    constexpr size_t kOuiOffset = 13;
    const MadHeader& header = request.header;
    MadClaim claim{header.mad_class, header.class_version};
    if (has_oui(header.mad_class)) claim.oui = request.read<Big<Oui, 3>>(kOuiOffset);
    const unsigned method = raw(header.method) & ~kResponseBit;
    claim.methods[method / 64] = uint64_t{1} << method % 64;
    return claim;
  }

  bool is_empty() const { return (methods[0] | methods[1]) == 0; }
  bool overlaps(const MadClaim& other) const {
    return mad_class == other.mad_class && class_version == other.class_version &&
           oui == other.oui &&
           ((methods[0] & other.methods[0]) | (methods[1] & other.methods[1])) != 0;
  }
};

}  // namespace verbatim
