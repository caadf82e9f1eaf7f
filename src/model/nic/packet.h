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

/// Types of context, a bit for each.
using Needs = uint8_t;

/// At most an MTU of a message.
struct Packet : Asker {
  /// While it waits: where, for what, and what the stage needs after that.
  Stage stage;
  ContextType awaited;
  Needs needs;
  /// It has its contexts, and waits only for the packet before it.
  bool ready = false;
  uint32_t number;
  uint32_t offset;
  uint16_t bytes;
  /// How many entries of the MTT it has asked for in this stage.
  uint16_t translated = 0;
  Message* message;
  /// The next of its QP.
  Packet* successor;
  /// What it has booked in this stage, and must still spend.
  Trip trip;
};

/// A request, from when its thread has posted it until it has finished. It is its own last packet,
/// and most often the only one, so `offset` is how much has been cut off it. What only the host's
/// side uses comes last, past what prefetch() loads.
struct alignas(64) Message : Packet {
  Message() { message = this; }

  Adapter* requester;
  Adapter* responder;
  QueuePair* qp;
  Request request;
  Thread* thread;
  /// Those of its QP that share its doorbell, until that has been heard.
  Line<Message> list;
  Picoseconds posted;
  uint32_t wqe_slot;
};
static_assert(sizeof(Message) == 256);

}  // namespace verbatim::model
