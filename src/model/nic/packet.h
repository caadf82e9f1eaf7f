#pragma once

#include "model/nic/timed_cache.h"

namespace verbatim::model {

struct Adapter;
struct Message;
struct QueuePair;
struct Thread;

inline constexpr uint32_t kWqeBlockBytes = 64;

/// A packet passes the requester, the responder, and the requester again.
enum class Stage : uint8_t { kIssue, kServe, kRespond };
inline constexpr size_t kStages = 3;

/// At most an MTU of a message.
struct Packet : Asker {
  const Request& request() const;
  Adapter& adapter_at(Stage at_stage) const;
  bool is_last() const;
  bool fetches() const { return is_in(request().opcode, kFetches); }
  bool consumes_receive() const { return is_in(request().opcode, kConsumesReceive) && is_last(); }
  bool is_acknowledged() const { return is_last() && request().reliable; }
  /// Its data, if any, is in its WQE.
  bool is_inline() const { return request().local.region == kNoRegion && !fetches(); }

  /// Where it is, while it waits.
  Stage stage;
  /// It has its contexts, and waits only for the packet before it.
  bool ready = false;
  Message* message;
  /// The next of its QP.
  Packet* successor;
  /// What it has booked in this stage, and must still spend.
  Trip trip;
  uint32_t number;
  uint32_t offset;
  uint16_t bytes;
  /// While it looks up the MTT, how many entries it has asked for.
  uint16_t translated;
};

/// A request, from when its thread has posted it until it has finished. It is its own last packet,
/// and most often the only one, so `offset` is how much has been cut off it. What only the host's
/// side uses comes last, past what prefetch() loads.
struct alignas(64) Message : Packet {
  Message() { message = this; }

  uint32_t wqe_slot;
  Adapter* requester;
  Adapter* responder;
  QueuePair* qp;
  Request asked;
  Thread* thread;
  /// The next that shares its doorbell, or null.
  Message* chained;
  Picoseconds posted;
};
static_assert(sizeof(Message) == 256);

inline const Request& Packet::request() const { return message->asked; }
inline bool Packet::is_last() const { return LIKELY(this == message); }
inline Adapter& Packet::adapter_at(Stage at_stage) const {
  return *(at_stage == Stage::kServe ? message->responder : message->requester);
}

}  // namespace verbatim::model
