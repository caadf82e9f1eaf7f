#pragma once

#include "ib/icrc.h"
#include "link/wire/socket.h"
#include "nic/nic.h"

namespace verbatim::link::wire {

/// A packet that is well formed, and whose ICRC is right. Nothing else about it can be trusted.
struct Arrival : ParsedPacket {
  const GlobalHeader* route;
};

/// Every packet arrives through one of these. It holds one batch at a time.
class Inbox {
 public:
  Inbox();

  /// Replaces the batch with what the socket has. Returns false if it had nothing.
  bool read(int socket, nic::Nic& nic, fabric::HostId host);

  /// Whether the socket may have more.
  bool is_full() const { return full_; }
  /// The two have no order between them.
  std::span<const Arrival> requests() const;
  std::span<const Arrival> responses() const;

 private:
  struct Storage;

  size_t receive(int socket, size_t first, size_t room);
  void add(fabric::WirePort& wire, const GlobalHeader& route, const Envelope& envelope,
           std::span<const std::byte> bytes);
  Storage& storage() const { return *memory_.as<Storage>(); }

  os::Mapping memory_;
  bool full_ = false;
  size_t request_count_ = 0;
  size_t response_count_ = 0;
};

}  // namespace verbatim::link::wire
