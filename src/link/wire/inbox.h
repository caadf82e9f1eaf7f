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

  /// Reads one datagram, which is the cheapest way to find that the socket has nothing.
  bool begin(int socket) { return receive_one(socket, messages_[0]); }
  /// Replaces the batch with that datagram and those behind it.
  void fill(int socket, nic::Nic& nic, fabric::HostId host);

  /// Whether the socket may have more.
  bool is_full() const { return full_; }
  os::Time read_at() const { return read_at_; }
  /// The two have no order between them.
  std::span<const Arrival> requests() const;
  std::span<const Arrival> responses() const;

 private:
  /// With receive offload, each holds many packets.
  static constexpr size_t kDatagrams = 8;
  struct Storage;

  static bool receive_one(int socket, mmsghdr& message) {
    const auto read = [&] { return os::sys(SYS_recvmsg, socket, &message.msg_hdr, MSG_DONTWAIT); };
    long size = read();
    // A connected socket reports an ICMP error ahead of what it holds.
    if (UNLIKELY(size < 0 && size != -EAGAIN)) size = read();
    message.msg_len = size;
    return size >= 0;
  }
  size_t receive(int socket, size_t first, size_t room);
  void add(fabric::WirePort& wire, const GlobalHeader& route, const Envelope& envelope,
           std::span<const std::byte> bytes);
  Storage& storage() const { return *memory_.as<Storage>(); }

  os::Mapping memory_;
  std::array<mmsghdr, kDatagrams> messages_{};
  os::Time read_at_{};
  bool full_ = false;
  size_t request_count_ = 0;
  size_t response_count_ = 0;
};

}  // namespace verbatim::link::wire
