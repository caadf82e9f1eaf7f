#pragma once

#include "fabric/route.h"
#include "ib/opcodes.h"

namespace verbatim::fabric {

/// What a responder needs to know of the way that a message has come.
struct Reach {
  HostId host;  ///< kNoHost if the message, or its answer, would be lost.
  Lid source;
  /// A bit for each place in the host's P_Key table that accepts the message.
  uint32_t partitions;
};

/// The part of an address vector that decides a route.
struct Address {
  Lid lid;
  uint8_t path_bits;
  bool global;

  bool operator==(const Address&) const = default;
};

/// The local routing, base transport and any other headers, and the invariant CRC.
constexpr uint32_t header_bytes(bool global, bool datagram) {
  return 8 + 12 + 4 + (global ? 40 : 0) + (datagram ? 8 : 0);
}

/// A QP's traffic to one address: its route, resolved once, and how much has gone that way.
///
/// One sender at a time resolves and counts, in the first cache line alone. Anyone may fold at any
/// moment, without a lock: each claims what is new by moving a mark, and a sender folds before it
/// changes the route, so a claim that succeeds was made with the route that the traffic took.
class alignas(os::kLineBytes) Flow {
 public:
  struct Sender {
    HostId host;
    uint8_t pkey_index;
    Transport transport;
  };
  struct Totals {
    uint64_t messages;
    uint64_t bytes;

    void operator+=(Totals more) { *this = {messages + more.messages, bytes + more.bytes}; }
  };

  bool is_current(const Subnet& subnet) const {
    return epoch_ == subnet.epoch.load(std::memory_order_acquire);
  }
  bool leads_to(Address address, const Gid& gid) const {
    return address_ == address && (!address.global || gid_ == gid);
  }
  uint32_t epoch() const { return epoch_; }
  Reach reach() const { return reach_; }
  void resolve(Subnet& subnet, Sender sender, Address address, const Gid& gid);
  void forget_route() { epoch_ = 0; }

  /// The payload of a fetch travels back, toward the sender.
  void count(bool fetch, uint32_t packets, uint32_t bytes) {
    Tally& tally = sent_[fetch ? 1 : 0];
    add(tally[kMessages], 1);
    add(tally[kPackets], packets);
    add(tally[kBytes], bytes);
  }
  /// Moves the port counters by what has been counted since the last time, and returns that.
  Totals fold(Subnet& subnet);
  /// Everything that was ever counted here, on any route.
  Totals totals() const {
    return {sent_[0][kMessages] + sent_[1][kMessages], sent_[0][kBytes] + sent_[1][kBytes]};
  }
  /// Calls `visit` with each port whose counters a fold can move, perhaps more than once.
  template <class Visitor>
  void for_each_port(const Subnet& subnet, Visitor visit) const {
    const Way way = way_;
    const auto visit_link = [&](PortId exit) {
      visit(exit);
      visit(subnet[exit].peer);
    };
    way.out.for_each_link(subnet, way.from, visit_link);
    way.back.for_each_link(subnet, way.out.end, visit_link);
    visit(way.out.end);
    visit(way.back.end);
  }

 private:
  enum Measure : uint8_t { kMessages, kPackets, kBytes };
  using Tally = std::array<std::atomic<uint64_t>, 3>;
  struct Way {
    PortId from;
    uint8_t header_bytes;
    Route out;
    Route back;
  };

  static void add(std::atomic<uint64_t>& count, uint64_t more) {
    count.store(count.load(std::memory_order_relaxed) + more, std::memory_order_release);
  }
  uint64_t fold(Subnet& subnet, bool fetch, Measure measure);

  uint32_t epoch_;
  Address address_;
  Reach reach_;
  std::array<Tally, 2> sent_;

  Gid gid_;
  std::array<Tally, 2> folded_;
  Way way_;
};

}  // namespace verbatim::fabric
