#pragma once

#include "mad/protocol/reassembler.h"
#include "mad/protocol/rmpp_sender.h"

namespace verbatim::mad {

/// How long a send waits for its response, and how often it is repeated. With no timeout it
/// expects none. Under RMPP the same numbers govern each wait for an ACK.
struct Patience {
  os::Duration timeout{};
  uint32_t retries = 0;
};

/// A send that has come to nothing.
struct Failure {
  enum class Cause : uint8_t { kTimeout, kAbort };

  Cause cause;
  MadHeader header;
  MadAddress peer;
  Patience patience;
};

/// Who cuts messages into segments, and acknowledges them.
enum class Rmpp : bool { kByClient, kAutomatic };

/// One client's MADs in flight: timeouts, retries, the matching of responses, and RMPP.
/// It does no I/O and reads no clock.
class Transactions {
 public:
  /// Either call may send.
  class Listener {
   public:
    virtual ~Listener() = default;

    /// A request, or the response to a request that was outstanding until now.
    virtual void received(Message message) = 0;
    virtual void failed(const Failure& /*failure*/) {}
  };

  static constexpr std::chrono::seconds kLongestAckWait{2};

  Transactions(ClientNumber number, Rmpp rmpp, Transmit transmit, Listener& listener);
  Transactions(const Transactions&) = delete;

  /// A request gets the client's number as the upper half of its TID. Where RMPP is automatic, a
  /// message is sent in segments if its RMPP header is active. The rest of that header is ignored.
  /// Throws EINVAL if it has a wrong size, or collides with an unfinished send.
  void send(Message message, Patience patience, os::Time now);
  void receive(const MadPacket& packet, os::Time now);

  os::Time deadline() const { return std::min(sends_.deadline(), reassembler_.deadline()); }
  void expire(os::Time now);
  /// Forgets everything, and tells the other end of each unfinished transfer.
  void abort_all();

  /// Whether the client could not be sure which of the two a reply was for.
  bool collides(const MadHeader& header, const MadAddress& peer);
  /// Whether send() would refuse this MAD for that reason.
  bool is_duplicate(Mad mad, const MadAddress& peer);
  /// The packets of a client's own RMPP share a TID by design, so they are never refused.
  bool is_clients_own_rmpp(const Mad& mad) const {
    return rmpp_ == Rmpp::kByClient && is_rmpp(mad);
  }

 private:
  struct Send {
    MadPacket packet;  ///< Under RMPP, the model for each segment.
    Patience patience;
    uint32_t retries_left;
    std::optional<RmppSender> segments;

    bool awaits_ack() const { return segments && !segments->finished(); }
    os::Duration wait() const;
  };
  using Place = TimedMap<TransferKey, Send>::Place;

  std::optional<Place> send_answered_by(const MadPacket& packet);
  void transmit(Send& send);
  void fail(Place place, Failure::Cause cause);
  void deliver(const MadPacket& packet, std::optional<Message> whole);
  void receive_rmpp(const MadPacket& packet, os::Time now);
  void take_ack(const MadPacket& ack, os::Time now);
  void take_ending(const MadPacket& ending);
  bool abort_send(const MadPacket& packet);

  ClientNumber number_;
  Rmpp rmpp_;
  Transmit transmit_;
  Listener& listener_;
  TimedMap<TransferKey, Send> sends_;
  Reassembler reassembler_{transmit_};
};

}  // namespace verbatim::mad
