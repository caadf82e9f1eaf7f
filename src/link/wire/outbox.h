#pragma once

#include "nic/nic.h"
#include "os/function_ref.h"

namespace verbatim::link::wire {

/// Every packet leaves through one of these. It gathers them, and sends them in as few system
/// calls as it can, at the latest when it ends. Like any link, it may lose them.
class Outbox {
 public:
  struct Room;
  /// Writes a payload, or returns false.
  using Fill = os::FunctionRef<bool(const nic::Piece&)>;

  static constexpr std::chrono::milliseconds kUsualPatience{2};
  static constexpr uint32_t kPacketsThatFit = 15;

  /// While the socket has no room, packets wait for up to `patience`.
  Outbox(nic::Nic& nic, fabric::HostId host, os::Duration patience = kUsualPatience)
      : nic_(nic), host_(host), patience_(patience) {}
  Outbox(const Outbox&) = delete;
  ~Outbox() { flush(); }

  /// The payload is copied, so the ICRC is right even for memory that is changing. Returns false,
  /// with nothing added, if `fill` does.
  bool add(const GlobalHeader& route, const Packet& packet, uint32_t payload, Fill fill);
  void add(const GlobalHeader& route, const Packet& packet) {
    add(route, packet, 0, [](const nic::Piece&) { return true; });
  }
  void add_held(fabric::Station& station, os::Time if_held_since = os::kNever) {
    if (const auto ack = station.held_ack.take(if_held_since)) add(ack->route, ack->packet);
  }

  /// A packet that a fault rule has held back, ICRC and all. Nothing else may be added.
  void add_late(const GlobalHeader& route, std::span<const std::byte> bytes);

  /// Sends what it has, and says whether the socket would take kPacketsThatFit more at once.
  bool has_room();
  bool empty() const { return room_ == nullptr; }
  void flush();

 private:
  /// To the captures that want it.
  void show(QpNumber sender, const GlobalHeader& route, std::span<const std::byte> bytes);
  void add_alone(QpNumber sender, const GlobalHeader& route, std::span<std::byte> bytes);

  nic::Nic& nic_;
  fabric::HostId host_;
  os::Duration patience_;
  Room* room_ = nullptr;
};

}  // namespace verbatim::link::wire
