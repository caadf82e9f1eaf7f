#pragma once

#include <atomic>

#include "nic/diagnosis/causes.h"
#include "nic/hostility.h"
#include "nic/queues/send_ring.h"

namespace verbatim::nic {

/// An atomic operation with all that is needed to check and execute it somewhere else.
struct AtomicOrder {
  Opcode opcode;
  DomainId pd;
  RKey rkey;
  RemoteAddress address;
  uint64_t operand;
  uint64_t swap;
};

/// Where a requester leaves an atomic for another thread. A connection has one at a time.
struct Mailbox {
  enum class Stage : uint32_t { kEmpty, kAsked, kAnswered };

  std::atomic<Stage> stage;
  uint32_t ticket;
  AtomicOrder order;
  Verdict verdict;
  uint64_t result;
};

/// The state of a QP's responder.
struct ReceiveState {
  std::atomic<Psn> psn;
  std::atomic<bool> established;
  /// It has executed a message, which is only ever after it was established or left RTR.
  std::atomic<bool> reached;
  /// In the error state: everyone who saw the QP working has left it.
  std::atomic<bool> quiet;
  std::atomic<bool> last_wqe_reported;
  /// In an error state: why, and whether the log has said so for its sends and for its receives.
  std::atomic<cause::Stop> stop;
  std::array<std::atomic<bool>, 2> flush_explained;
  /// A receive that a sender has taken and may never finish, kept for the flush, and the QP or XRC
  /// SRQ that it came from. See flush.cpp.
  std::atomic<uint64_t> abandoned;
  QpNumber abandoned_from;

  void forget_stop() {
    stop = cause::Stop{};
    for (std::atomic<bool>& explained : flush_explained) explained = false;
  }
};

/// The fault that the oldest request has been chosen for.
struct Injection {
  fabric::Firing firing;
  os::Time due;
};

/// What a responder would have kept, for the packets that stand for the direct path in a capture.
struct Transcribed {
  uint32_t messages;
  Psn late_read;
};

/// The part of a QP that changes with traffic, in its owner's memory file. Its flows follow, and
/// on the least forgiving NIC a Hostility. The send ring lies apart, so that blocks share pages.
struct QpBlock {
  /// A UD QP shares these among its destinations. Any other has one.
  static constexpr uint32_t kDatagramFlows = 64;

  alignas(os::kLineBytes) SendState send;
  alignas(os::kLineBytes) ReceiveState receive;
  alignas(os::kLineBytes) Mailbox mailbox;
  alignas(os::kLineBytes) Injection injection;
  Transcribed transcribed;

  static uint32_t flows_of(Transport transport) {
    return transport == Transport::kUd ? kDatagramFlows : 1;
  }
  static uint64_t bytes_for(Transport transport, bool hostile = false) {
    return sizeof(QpBlock) + flows_of(transport) * sizeof(fabric::Flow) +
           (hostile ? Hostility::bytes() : 0);
  }
  fabric::Flow* flows() { return reinterpret_cast<fabric::Flow*>(this + 1); }
  Hostility* hostility(Transport transport) {
    return reinterpret_cast<Hostility*>(flows() + flows_of(transport));
  }
  template <class Visitor>
  void for_each_flow(Visitor visit) {
    for (uint64_t left = send.flows_in_use; left != 0; left &= left - 1) {
      visit(flows()[std::countr_zero(left)]);
    }
  }
};

}  // namespace verbatim::nic
