#include "link/wire/outbox.h"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <poll.h>

#include "ib/icrc.h"
#include "link/wire/packet_faults.h"
#include "link/wire/socket.h"
#include "nic/tap.h"

namespace verbatim::link::wire {
namespace {

constexpr uint32_t kMaxSegments = 64;
constexpr uint32_t kMaxTrainBytes = 65000;
constexpr uint32_t kMaxTrains = 16;
constexpr std::chrono::milliseconds kNap{2};

}  // namespace

/// Packets that the kernel takes as one datagram, and cuts up as late as it can. All but the last
/// have one size. They are for one QP, since the receiver steers them together.
struct Train {
  GlobalHeader route;
  QpNumber destination;
  uint32_t segment_bytes;
  uint32_t count;
  iovec bytes;

  bool can_take(const GlobalHeader& way, QpNumber qp, uint32_t size) const {
    return destination == qp && route == way && size <= segment_bytes && count < kMaxSegments &&
           bytes.iov_len == size_t{count} * segment_bytes && bytes.iov_len + size <= kMaxTrainBytes;
  }
};

/// What sendmmsg() needs beside a train.
struct Paperwork {
  UdpAddress address;
  alignas(cmsghdr) std::array<std::byte, 3 * CMSG_SPACE(sizeof(int))> control;

  msghdr describe(Train& train, uint32_t interface) {
    address = UdpAddress::of(train.route.destination, interface);
    control = {};
    msghdr message{&address, address.size(), &train.bytes, 1, control.data(), 0, 0};
    const auto note = [&](int level, int type, auto value) {
      auto* header = reinterpret_cast<cmsghdr*>(&control[message.msg_controllen]);
      *header = {CMSG_LEN(sizeof value), level, type};
      std::memcpy(CMSG_DATA(header), &value, sizeof value);
      message.msg_controllen += CMSG_SPACE(sizeof value);
    };
    const bool ipv4 = address.is_ipv4();
    const int ip = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
    const int hops = train.route.hop_limit != 0 ? train.route.hop_limit : IPDEFTTL;
    if (hops != kSocketHopLimit) note(ip, ipv4 ? IP_TTL : IPV6_HOPLIMIT, hops);
    if (const int service = train.route.traffic_class)
      note(ip, ipv4 ? IP_TOS : IPV6_TCLASS, service);
    if (train.count > 1) note(SOL_UDP, UDP_SEGMENT, static_cast<uint16_t>(train.segment_bytes));
    return message;
  }
};

/// Too large for the stack of a thread that we did not create.
struct Outbox::Room {
  os::SpinLock lock;
  uint32_t train_count;
  uint32_t used;
  std::array<Train, kMaxTrains> trains;
  std::array<Paperwork, kMaxTrains> paperwork;
  std::array<mmsghdr, kMaxTrains> messages;
  alignas(os::kLineBytes) std::array<std::byte, 140U << 10> bytes;
};

namespace {

/// Only the rooms that are used take memory. Whoever has one waits for nothing else.
Outbox::Room* take_room() {
  static constinit std::array<Outbox::Room, 32> rooms{};
  for (os::Backoff backoff;; backoff.wait()) {
    for (Outbox::Room& room : rooms) {
      if (room.lock.try_lock()) return &room;
    }
  }
}

/// Whether half of its buffer is free.
bool await_room(int socket, std::chrono::milliseconds patience) {
  pollfd room{socket, POLLOUT, 0};
  return os::sys(SYS_poll, &room, 1, patience.count()) > 0;
}

/// Returns how many of the messages went. If none did, it is minus the first one's error.
long send(int socket, std::span<mmsghdr> messages, os::Duration patience) {
  for (;; patience -= kNap) {
    const long sent =
        messages.size() > 1
            ? os::sys(SYS_sendmmsg, socket, messages.data(), messages.size(), MSG_NOSIGNAL)
            : std::min(os::sys(SYS_sendmsg, socket, &messages[0].msg_hdr, MSG_NOSIGNAL), 1L);
    if (sent != -EAGAIN || patience <= os::Duration{}) return sent;
    await_room(socket, kNap);
  }
}

}  // namespace

bool Outbox::add(const GlobalHeader& route, const Packet& packet, uint32_t payload, Fill fill) {
  const uint32_t size = packet.total_bytes(payload);
  if (!empty() && (room_->train_count == kMaxTrains || room_->used + size > room_->bytes.size())) {
    flush();
  }
  if (empty()) room_ = take_room();
  const std::span bytes(&room_->bytes[room_->used], size);
  if (!fill(nic::Piece::of(packet.write(bytes.data(), payload), payload))) return false;
  if (has_packet_faults(nic_.memory, host_, false)) {
    // The ICRC depends on a packet's place in its train, which it might not keep.
    write_icrc({route.source, route.destination}, bytes);
    if (may_leave(nic_, host_, route, packet, bytes)) add_alone(packet.source, route, bytes);
    return true;
  }

  uint32_t& count = room_->train_count;
  if (count == 0 || !room_->trains[count - 1].can_take(route, packet.destination, size) ||
      nic_.memory.subnet[host_].wire.sends_singly.load(std::memory_order_relaxed)) {
    room_->trains[count++] = {route, packet.destination, size, 0, {bytes.data(), 0}};
  }
  Train& train = room_->trains[count - 1];
  write_icrc({route.source, route.destination, kRocePort, uint16_t(train.count++)}, bytes);
  show(packet.source, route, bytes);
  train.bytes.iov_len += size;
  room_->used += size;
  return true;
}

void Outbox::show(QpNumber sender, const GlobalHeader& route, std::span<const std::byte> bytes) {
  if (UNLIKELY(nic_.memory.subnet[host_].wire.captures != 0)) {
    nic::tap_wire(nic_, host_, sender, route, kRocePort, bytes);
  }
}

void Outbox::add_alone(QpNumber sender, const GlobalHeader& route, std::span<std::byte> bytes) {
  show(sender, route, bytes);
  room_->trains[room_->train_count++] = {route, {}, 0, 1, {bytes.data(), bytes.size()}};
  room_->used += bytes.size();
}

void Outbox::add_late(const GlobalHeader& route, std::span<const std::byte> bytes) {
  room_ = take_room();
  std::ranges::copy(bytes, room_->bytes.begin());
  add_alone({}, route, std::span(room_->bytes).first(bytes.size()));
}

bool Outbox::has_room() {
  flush();
  const int socket = nic_.broker.wire_socket(host_);
  // A port that has closed takes anything, and loses it.
  return socket < 0 || await_room(socket, {});
}

void Outbox::flush() {
  if (empty()) return;
  Room& room = *std::exchange(room_, nullptr);
  fabric::WirePort& wire = nic_.memory.subnet[host_].wire;
  fabric::Port& port = nic_.memory.subnet.port_of(host_);
  const uint32_t count = port.state == PortState::kActive ? room.train_count : 0;
  for (uint32_t i = 0; i < count; ++i) {
    room.messages[i] = {room.paperwork[i].describe(room.trains[i], wire.at.interface.index), 0};
  }
  const int socket = nic_.broker.wire_socket(host_);
  fabric::Load sent{};
  for (uint32_t next = 0; next < count;) {
    const long result =
        send(socket, std::span(room.messages).subspan(next, count - next), patience_);
    if (result <= 0) {
      // Before Linux 6.11, segmenting needs a device that computes checksums.
      if (result == -EIO) wire.sends_singly = true;
      if (result == -EAGAIN) patience_ = {};
      wire[fabric::WireCounter::kUnsent] += room.trains[next++].count;
    }
    for (long gone = 0; gone < result; ++gone, ++next) {
      sent.packets += room.trains[next].count;
      sent.bytes += room.trains[next].bytes.iov_len;
    }
  }
  fabric::count_sent(port, sent);
  room.train_count = room.used = 0;
  room.lock.unlock();
}

}  // namespace verbatim::link::wire
