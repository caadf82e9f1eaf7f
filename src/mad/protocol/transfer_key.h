#pragma once

#include <compare>

#include "ib/mad.h"

namespace verbatim::mad {

/// What tells one MAD in flight from the others that go the same way.
struct TransferKey {
  /// One end of a path: a GID if there is a GRH, and otherwise a LID or its low bits.
  struct End {
    bool global = false;
    uint16_t lid = 0;
    std::array<uint8_t, sizeof(Gid)> gid{};

    auto operator<=>(const End&) const = default;
  };

  TransactionId transaction;
  MadClass mad_class;
  bool response;
  End end;

  static End near_end(const MadAddress& address) {
    return address.global ? End{true, 0, address.header.source.bytes}
                          : End{false, address.path_bits};
  }
  static End far_end(const MadAddress& address) {
    return address.global ? End{true, 0, address.header.destination.bytes}
                          : End{false, raw(address.lid)};
  }

  auto operator<=>(const TransferKey&) const = default;
};

}  // namespace verbatim::mad
