#pragma once

#include "cm/protocol/adapter.h"
#include "cm/protocol/event.h"
#include "os/clock.h"

namespace verbatim::cm {

class ConnectionTable;

/// Attributes for ibv_modify_qp(), and which of them count.
struct QpStep {
  ibv_qp_attr attributes;
  int mask;
};

/// One end of a connection, or of a datagram service's resolution: the state machine of chapter
/// 12.9, with Linux's timers. Its table hands it packets and time. A call that does not fit its
/// state throws EINVAL.
class Connection {
 public:
  enum class State : uint8_t {
    kIdle,
    kReqSent,
    kReqReceived,
    kRepSent,
    kRepReceived,
    kEstablished,
    kDreqSent,
    kDreqReceived,
    kSidrReqSent,
    kSidrReqReceived,
    kTimeWait,
  };

  class Observer {
   public:
    virtual ~Observer() = default;
    /// It may use the connection, and close it.
    virtual void notify(Event event) = 0;
  };

  Connection(ConnectionTable& table, CommunicationId id) : table_(table), id_(id) {}
  Connection(const Connection&) = delete;

  void observe(Observer& observer) { observer_ = &observer; }

  /// Sends a REQ, or for IBV_QPT_UD a SIDR_REQ.
  void connect(const PathRecord& path, ServiceId service, ibv_qp_type type, const Offer& offer);
  /// Answers a request.
  void accept(const Offer& offer);
  /// Answers a REP.
  void confirm();
  void reject(RejectReason reason, std::span<const uint8_t> private_data);
  /// Data has arrived, which proves that the peer has sent its RTU.
  void establish();
  /// Asks to disconnect, or agrees to. In any other state it does nothing.
  void disconnect();

  State state() const { return state_; }
  ibv_qp_type type() const { return type_; }
  const PathRecord& path() const { return path_; }
  QpStep qp_step(ibv_qp_state to) const;

 private:
  friend class ConnectionTable;

  /// These take a request that has been checked, and give its event.
  Event take_req(const MadPacket& packet, ibv_qp_type type);
  Event take_sidr_req(const MadPacket& packet);
  void receive(const MadPacket& packet);
  void expire();
  /// Says goodbye. The connection may go on for a while, to see that through.
  void close();

  void send_req(const Offer& offer);
  void send_rep(const Offer& offer);
  void send_sidr_rep(SidrStatus status, const Offer& offer);
  void on_repeated_request(const MadPacket& packet);
  void on_rep(const MadPacket& packet);
  void on_mra(const Mra& mra);
  void on_rej(const Rej& rej);
  void on_dreq(const MadPacket& packet);
  void on_sidr_rep(const SidrRep& rep);

  Ids ids() const { return {id_, peer_id_}; }
  PeerEnd peer_end() const { return {PeerPort::of(peer_), peer_id_}; }
  bool is_live() const { return state_ >= State::kReqReceived && state_ <= State::kEstablished; }
  template <class Message>
  void send(const Message& message, uint32_t modifier = 0);
  void repeat() const;
  void ask_for_time(Subject subject) const;
  void give_up();
  void enter(State state, os::Time deadline = os::kNever);
  void await_answer(State state);
  void enter_time_wait();
  void report(Event event) const;

  ConnectionTable& table_;
  const CommunicationId id_;
  Observer* observer_ = nullptr;
  State state_ = State::kIdle;
  os::Time deadline_ = os::kNever;

  ibv_qp_type type_{};
  ServiceId service_{};
  PathRecord path_{};
  MadAddress peer_{};
  CommunicationId peer_id_{};
  Guid peer_guid_{};
  TransactionId transaction_{};
  /// The last message sent, for a timeout or a duplicate to repeat.
  Mad last_{};
  os::Duration patience_{};
  uint8_t cm_retries_ = 0;
  uint8_t retries_left_ = 0;

  /// The terms that the QP gets.
  QpNumber qp_{};
  QpNumber peer_qp_{};
  Psn receive_psn_{};
  Psn send_psn_{};
  uint8_t responder_resources_ = 0;
  uint8_t initiator_depth_ = 0;
  uint8_t retries_ = 0;
  uint8_t rnr_retries_ = 0;
  uint8_t ack_timeout_ = 0;
};

}  // namespace verbatim::cm
