#pragma once

#include <atomic>

#include "nic/send_ring.h"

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
  /// In the error state: everyone who saw the QP working has left it.
  std::atomic<bool> quiet;
  std::atomic<bool> last_wqe_reported;
  /// A receive that a dead sender had taken, kept for the flush. See flush.cpp.
  std::atomic<uint64_t> abandoned;
};

/// The part of a QP that changes with traffic, in its owner's memory file. The send ring follows.
struct QpBlock {
  alignas(os::kLineBytes) SendState send;
  alignas(os::kLineBytes) ReceiveState receive;
  alignas(os::kLineBytes) Mailbox mailbox;

  static uint64_t bytes_for(const RingPlace& send_queue) {
    return sizeof(QpBlock) + uint64_t{send_queue.entries} * send_queue.stride;
  }
  std::byte* send_ring() { return reinterpret_cast<std::byte*>(this + 1); }
};

}  // namespace verbatim::nic
