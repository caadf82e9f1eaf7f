#include "link/wire/inbox.h"

#include <netinet/udp.h>

#include "fabric/route.h"
#include "nic/tap.h"

namespace verbatim::link::wire {
namespace {

/// The most packets that receive offload puts in a datagram.
constexpr size_t kMaxMerged = 128;
/// A reply with its ACK, which is all that a ping-pong has.
constexpr size_t kShortBytes = kMaxPacketBytes + kMaxHeaderBytes;

/// A batch gets one ACK. If it held a sender's whole window, the two would take turns at waiting.
size_t enough_bytes(const fabric::WirePort& wire) {
  return std::min(wire.buffer_bytes / 8, 256U << 10);
}

}  // namespace

struct Datagram {
  UdpAddress source;
  iovec place;
  alignas(cmsghdr) std::array<std::byte, 3 * CMSG_SPACE(sizeof(int))> control;
  GlobalHeader route;
  alignas(os::kLineBytes) std::array<std::byte, UINT16_MAX> bytes;

  msghdr describe() {
    place = {bytes.data(), bytes.size()};
    return {&source, sizeof source, &place, 1, control.data(), control.size(), 0};
  }

  /// Fills in the route, and returns the size of each packet but the last.
  size_t read_notes(mmsghdr& message, const Gid& own) {
    route = {source.ip(), own, 0, 0, 0};
    size_t segment_bytes = message.msg_len;
    msghdr* header = &message.msg_hdr;
    for (cmsghdr* note = CMSG_FIRSTHDR(header); note != nullptr; note = CMSG_NXTHDR(header, note)) {
      int value = 0;
      std::memcpy(&value, CMSG_DATA(note), std::min(note->cmsg_len - CMSG_LEN(0), sizeof value));
      if (note->cmsg_level == SOL_UDP) {
        segment_bytes = value;
      } else if (note->cmsg_type == (source.is_ipv4() ? IP_TTL : IPV6_HOPLIMIT)) {
        route.hop_limit = value;
      } else {
        route.traffic_class = value;
      }
    }
    return segment_bytes;
  }
};

struct Inbox::Storage {
  std::array<Datagram, kDatagrams> datagrams;
  std::array<Arrival, kDatagrams * kMaxMerged> requests;
  std::array<Arrival, kDatagrams * kMaxMerged> responses;
};

Inbox::Inbox() : memory_(os::Mapping::zeros(sizeof(Storage))) {
  for (size_t i = 0; i < kDatagrams; ++i) {
    messages_[i].msg_hdr = storage().datagrams[i].describe();
  }
}

std::span<const Arrival> Inbox::requests() const {
  return std::span(storage().requests).first(request_count_);
}

std::span<const Arrival> Inbox::responses() const {
  return std::span(storage().responses).first(response_count_);
}

size_t Inbox::receive(int socket, size_t first, size_t room) {
  if (room == 1) return receive_one(socket, messages_[first]) ? 1 : 0;
  return std::max(os::sys(SYS_recvmmsg, socket, &messages_[first], room, MSG_DONTWAIT, nullptr),
                  0L);
}

[[gnu::flatten]] void Inbox::fill(int socket, nic::Nic& nic, fabric::HostId host) {
  request_count_ = response_count_ = 0;
  size_t count = 1;
  fabric::WirePort& wire = nic.memory.subnet[host].wire;
  fabric::Port& port = nic.memory.subnet.port_of(host);
  fabric::Load received{};
  size_t bytes = 0;
  bool any_merged = false;
  bool dry = false;
  for (size_t i = 0; i < count; ++i) {
    Datagram& datagram = storage().datagrams[i];
    mmsghdr& message = messages_[i];
    const size_t segment_bytes = datagram.read_notes(message, wire.at.address);
    message.msg_hdr = datagram.describe();
    bytes += message.msg_len;
    any_merged |= segment_bytes < message.msg_len;
    if (count == i + 1 && !dry && count < kDatagrams && bytes < enough_bytes(wire) &&
        (!any_merged || bytes > kShortBytes)) {
      // Only once two packets have come alone are the rest likely to be as small.
      const size_t room = any_merged || i == 0 ? 1 : kDatagrams - count;
      const size_t more = receive(socket, count, room);
      dry = more < room;
      count += more;
    }
    if (port.state != PortState::kActive) continue;
    std::span<const std::byte> rest(datagram.bytes.data(), message.msg_len);
    received.bytes += rest.size();
    // Merged packets mostly come from one send, whose IDs count from zero.
    Envelope envelope{datagram.route.source, datagram.route.destination, datagram.source.port()};
    do {
      const size_t size = std::min(segment_bytes, rest.size());
      if (UNLIKELY(wire.captures != 0)) {
        const QpNumber qp =
            ParsedPacket::parse(rest.first(size)).value_or(ParsedPacket{}).destination;
        nic::tap_wire(nic, host, qp, datagram.route, envelope.source_port, rest.first(size));
      }
      add(wire, datagram.route, envelope, rest.first(size));
      ++envelope.ip_id;
      rest = rest.subspan(size);
      ++received.packets;
    } while (!rest.empty());
  }
  fabric::count_received(port, received);
  full_ = count == kDatagrams || bytes >= enough_bytes(wire);
  read_at_ = os::Clock::now();
}

void Inbox::add(fabric::WirePort& wire, const GlobalHeader& route, const Envelope& envelope,
                std::span<const std::byte> bytes) {
  const std::optional<ParsedPacket> packet = ParsedPacket::parse(bytes);
  if (!packet || request_count_ + response_count_ == storage().requests.size()) {
    ++wire[fabric::WireCounter::kMalformed];
    return;
  }
  // Only a socket sends from this port. Its IDs are small, which leaves more bits for the check.
  const size_t ids = envelope.source_port == kRocePort ? kMaxMerged : UINT16_MAX + 1;
  const std::optional<uint16_t> id = solve_icrc(envelope, bytes);
  if (!id || *id >= ids) {
    ++wire[fabric::WireCounter::kBadIcrc];
  } else if (packet->kind == Packet::kRequest) {
    storage().requests[request_count_++] = {*packet, &route};
  } else {
    storage().responses[response_count_++] = {*packet, &route};
  }
}

}  // namespace verbatim::link::wire
