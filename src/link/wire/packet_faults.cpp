#include "link/wire/packet_faults.h"

#include "ib/mad.h"
#include "link/injection.h"
#include "link/wire/connection.h"
#include "nic/diagnosis/diagnosis.h"

namespace verbatim::link::wire {
namespace {

using fabric::FaultKind;
using fabric::PacketType;

PacketType type_of(const Packet& packet) {
  switch (packet.kind) {
    case Packet::kRequest:
      return packet.destination == kGeneralQp ? PacketType::kMad : PacketType::kRequest;
    case Packet::kAcknowledgement:
      return packet.syndrome.kind == Syndrome::kAck ? PacketType::kAck : PacketType::kNak;
    default: return PacketType::kResponse;
  }
}

/// One packet at one port. Each kind of rule has its turn, so that they add up.
struct Passage {
  nic::Nic& nic;
  fabric::HostId host;
  bool incoming;
  const GlobalHeader& route;
  const Packet& packet;
  std::span<const std::byte> bytes;

  std::optional<fabric::Firing> fire(FaultKind kind) const {
    return nic.memory.faults.decide([&](const fabric::FaultRule& rule) {
      return rule.kind == kind && rule.incoming == incoming && rule.applies_to_port(host) &&
             (rule.packet_types & set_of(type_of(packet))) != 0 &&
             (rule.transports & set_of(packet.transport)) != 0 &&
             is_in(packet.shown_opcode(), rule.opcodes);
    });
  }

  /// `least` is a delay that it has been given already.
  bool is_on_time(os::Duration least = {}) const {
    std::atomic<uint32_t>& line = nic.memory.subnet[host].wire.in_line[incoming ? 1 : 0];
    const auto delay = fire(FaultKind::kDelayPacket);
    const os::Duration wait = least + (delay ? delay->length : os::Duration{});
    const bool waits = wait != os::Duration{} || line != 0;
    const auto hold = [&](os::Duration more) {
      const bool in_line = waits && more == os::Duration{};
      if (in_line) ++line;
      nic.broker.hold_packet({host, incoming, in_line, os::Clock::now() + wait + more, route},
                             bytes);
    };
    if (fire(FaultKind::kDuplicatePacket)) hold({});
    const auto reorder = fire(FaultKind::kReorderPacket);
    if (reorder || waits) hold(reorder ? reorder->length : os::Duration{});
    return !reorder && !waits;
  }
};

/// Flips one bit that the ICRC covers. The ICRC itself chooses it, so a run can be replayed.
void corrupt(std::span<std::byte> bytes) {
  constexpr size_t kUncoveredByte = 4;
  uint32_t choice = 0;
  std::memcpy(&choice, bytes.last(kIcrcBytes).data(), sizeof choice);
  const size_t place = choice / 8 % (bytes.size() - 1);
  bytes[place < kUncoveredByte ? place : place + 1] ^= std::byte{1} << choice % 8;
}

/// Nobody would send an unreliable message again, so a rule that delays receives must keep it.
os::Duration delay_of_receive(nic::HostMemory& memory, const Packet& packet) {
  if (is_reliable(packet.transport) || !takes_receive(packet) ||
      !memory.is_in_use(nic::context_of(packet.destination))) {
    return {};
  }
  const nic::QpContext* receiver = nic::peek_qp(memory, packet.destination);
  return receiver != nullptr ? delay_of_unreliable_arrival(memory, *receiver) : os::Duration{};
}

}  // namespace

bool may_leave(nic::Nic& nic, fabric::HostId host, const GlobalHeader& route, const Packet& packet,
               std::span<std::byte> bytes) {
  const Passage passage{nic, host, false, route, packet, bytes};
  if (passage.fire(FaultKind::kDropPacket)) return false;
  if (passage.fire(FaultKind::kCorruptPacket)) corrupt(bytes);
  return passage.is_on_time();
}

bool may_enter(nic::Nic& nic, fabric::HostId host, const Arrival& packet) {
  const std::span bytes(packet.payload.data() - packet.header_bytes(),
                        packet.total_bytes(packet.payload.size()));
  const Passage passage{nic, host, true, *packet.route, packet, bytes};
  if (passage.fire(FaultKind::kDropPacket)) return false;
  if (passage.fire(FaultKind::kCorruptPacket)) {
    count(nic, host, fabric::WireCounter::kBadIcrc);
    return false;
  }
  return passage.is_on_time(delay_of_receive(nic.memory, packet));
}

}  // namespace verbatim::link::wire
