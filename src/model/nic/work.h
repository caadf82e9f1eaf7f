#pragma once

#include <cstdint>

#include "ib/opcodes.h"

/// What the timing model is given to do.
namespace verbatim::model {

/// Simulated time, and spans of it.
using Picoseconds = int64_t;
inline constexpr Picoseconds kNanosecond = 1000;

/// The caller numbers these from zero, and QPs, CQs and regions separately on each adapter, as a
/// driver does. The model's memory grows with the highest, so reuse those of destroyed objects.
enum class AdapterId : uint16_t {};
enum class QpId : uint32_t {};
enum class CqId : uint32_t {};
enum class RegionId : uint32_t {};
/// A thread of the program. Its requests and changes start in the order in which they are given.
enum class ThreadId : uint32_t {};
/// The caller's own tag, such as a call site. The model only hands it back.
enum class Origin : uint64_t {};

/// For a buffer that needs no protection or translation: inline data, or none at all.
inline constexpr RegionId kNoRegion{UINT32_MAX};

inline constexpr uint32_t kMaxAdapters = 1U << 12;
inline constexpr uint32_t kMaxObjects = 1U << 24;
inline constexpr uint32_t kMaxThreads = 1U << 20;
inline constexpr uint32_t kMaxInlineBytes = 4096;

enum class ContextType : uint8_t { kQpc, kCqc, kMpt, kMtt };
inline constexpr size_t kContextTypes = 4;

/// When a thread may go on. This closes the loop: a slower NIC is given work more slowly.
struct Pace {
  ThreadId thread{};
  /// Waits until fewer than this many of the thread's requests are unfinished. At least 1.
  uint32_t window = UINT32_MAX;
  /// Then spends this long on the processor.
  Picoseconds work = 0;
};

/// One end of a request.
struct End {
  uint64_t address = 0;
  RegionId region = kNoRegion;
  QpId qp{};
  /// The requester's send CQ, or the responder's receive CQ.
  CqId cq{};
  AdapterId adapter{};
  /// At most 40.
  uint8_t page_shift = 12;
};

/// A work request with one scatter entry. Give further entries as unsignalled requests before it.
struct Request {
  End local;
  /// For a Send, the buffer is that of the receive which it consumes. Both ends may be on one
  /// adapter, and the request then stays off the link.
  End remote;
  uint32_t bytes = 0;
  Opcode opcode = Opcode::kWrite;
  /// False for UC and UD, which are not acknowledged.
  bool reliable = true;
  bool signalled = true;
  /// False for all but the last of a list that is posted with one doorbell.
  bool rings_doorbell = true;
  /// Goes out on the link and back, even if both ends are on one adapter.
  bool hairpin = false;
  Origin origin{};
  Pace pace;
};

/// The driver changes or destroys a context, under a Clear. The thread waits for it.
struct Change {
  Pace pace;
  AdapterId adapter{};
  /// kMpt and kMtt both stand for a region, whose protection and translations go together.
  ContextType type = ContextType::kMpt;
  /// A QpId, CqId or RegionId.
  uint32_t number = 0;
  Origin origin{};
};

}  // namespace verbatim::model
