#pragma once

#include "link/headers.h"
#include "link/injection.h"
#include "link/wire/send_window.h"
#include "nic/message.h"

namespace verbatim::link::wire {

/// It belongs to whoever runs the send ring.
struct RequesterState {
  /// A request's place in the send ring, and its first packet.
  struct Place {
    uint64_t position = 0;
    uint64_t first = 0;
  };

  SendWindow window;
  /// The first packet of the oldest request, which has the QP's send PSN.
  uint64_t oldest = 0;
  /// At or before the request with the next packet to send.
  Place cursor;
  /// How the request with the oldest unacknowledged packet has failed, if it has.
  nic::Verdict failure = nic::Verdict::kDone;
  /// What has been sent, for `verbatim status`.
  uint64_t messages = 0;
  uint64_t bytes = 0;
};

struct ResponderState {
  /// A request that has a response of its own, kept in case it is repeated.
  struct Answered {
    Packet request;
    uint64_t original;
  };

  /// Only the QP's owner and the broker take it, and neither waits long.
  os::SpinLock lock;
  /// From before a receive completes until its ACK has left or is held.
  std::atomic<bool> acknowledging{false};
  uint32_t messages = 0;
  /// The requester has been told of the present gap, and is told only once.
  bool nak_sent = false;

  /// The message that has begun. It is a Send or a Write, if it has any bytes so far.
  Packet begun;
  uint32_t bytes_so_far = 0;
  nic::HeldReceive receive{};
  Interception interception;

  /// What is left of a Read, and whether that was a repeat.
  std::optional<Packet> unanswered;
  bool repeating = false;
  /// It has been left for later. This is read without the lock.
  std::atomic<bool> behind{false};
  /// Requests have been dropped because of it.
  bool owes_nak = false;

  uint32_t atomic_ticket = 0;
  uint32_t answered_count = 0;
  std::array<Answered, limits::kOutstandingReads> answered{};
};

/// What a QP keeps while it is connected to another machine, in its owner's memory file.
struct Connection {
  alignas(os::kLineBytes) RequesterState requester;
  alignas(os::kLineBytes) ResponderState responder;

  static Connection& of(const nic::QpView& qp) { return *reinterpret_cast<Connection*>(qp.wire); }
};

/// Whether a request is the packet of its message that claims a receive.
inline bool takes_receive(const Packet& packet) {
  return is_in(packet.opcode, kSends) ? packet.first : packet.opcode == Opcode::kWriteWithImmediate;
}

inline void count(nic::Nic& nic, fabric::HostId host, fabric::WireCounter counter,
                  uint64_t packets = 1) {
  nic.memory.subnet[host].wire[counter] += packets;
}

}  // namespace verbatim::link::wire
