#pragma once

#include "mad/protocol/message.h"
#include "mad/protocol/rmpp.h"
#include "mad/protocol/timed_map.h"
#include "mad/protocol/transfer_key.h"

namespace verbatim::mad {

/// The receiving halves of one client's RMPP transfers.
class Reassembler {
 public:
  static constexpr uint32_t kWindow = 64;
  static constexpr std::chrono::seconds kTimeAllowed{40};
  /// How long a finished transfer is remembered, in case its last ACK was lost.
  static constexpr std::chrono::seconds kLinger{10};
  /// Another unfinished transfer is answered with STOP.
  static constexpr size_t kMaxUnfinished = 65536;

  explicit Reassembler(const Transmit& transmit) : transmit_(transmit) {}

  /// Takes a segment whose header has no fault, and gives the message that it completes.
  std::optional<Message> take(const MadPacket& segment, os::Time now);
  /// Forgets the unfinished transfer that a packet from its sender names. False if there is none.
  bool abandon(const MadPacket& packet);
  /// Ends every unfinished transfer, and tells its sender.
  void abort_all();

  /// In a double-sided transfer, the requester's ACK of segment 0 opens the response's window.
  void note_response_window(const MadPacket& ack);
  uint32_t response_window(const MadPacket& response);

  os::Time deadline() const { return transfers_.deadline(); }
  void expire(os::Time now);

 private:
  struct Key {
    TransferKey transfer;
    QpNumber qp;
    uint8_t class_version;
    MadMethod method;

    auto operator<=>(const Key&) const = default;
  };
  struct Transfer {
    Message message;
    std::map<uint32_t, Mad> early;
    uint32_t received = 0;
    uint32_t acknowledged = 0;
    uint32_t window = 1;
    uint32_t response_window = 1;
    bool finished = false;
  };
  using Place = TimedMap<Key, Transfer>::Place;

  static Key key_of(const MadPacket& packet);
  static RmppStatus append(Transfer& transfer, const Mad& segment);
  std::optional<Place> start(const MadPacket& first, os::Time now);
  std::optional<Message> advance(Place place, const MadPacket& segment, os::Time now);
  void acknowledge(Transfer& transfer, const MadPacket& segment);
  void end(Place place, RmppStatus status);

  const Transmit& transmit_;
  TimedMap<Key, Transfer> transfers_;
  size_t unfinished_ = 0;
};

}  // namespace verbatim::mad
