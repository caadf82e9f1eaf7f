#pragma once

#include <array>
#include <memory>
#include <optional>

#include "check/clock.h"
#include "check/ledger.h"
#include "trace/event.h"

/// What the analyser knows of regions, queues and requests.
namespace verbatim::check {

/// Their completions prove that the responder has executed all before them.
inline constexpr OpcodeSet kFlushing = kFetches | set_of(Opcode::kFlush);

struct Region {
  trace::Registered is;
  Origin registered;
  std::optional<Origin> deregistered;
  /// Its pages that the process no longer has, and what took them.
  IntervalMap<std::optional<std::pair<trace::PagesLost::Cause, Origin>>> lost;
  /// How often its process had forked by then.
  uint64_t forks;
  /// A request that was refused for no known cause. A deregistration is announced after it bites.
  std::optional<Cited> refused;

  Range bytes() const { return {is.address, is.length}; }
  Range named_bytes() const { return {is.iova, is.length}; }
  /// From the addresses that requests use to those of the process.
  Range locate(Range named) const { return {named.start - is.iova + is.address, named.length}; }
  bool allows(uint32_t access) const { return (is.access & access) == access; }
};

struct Segment {
  ibv_sge sge;
  /// Null unless the key was good for these bytes at the post.
  std::shared_ptr<Region> region;

  Range named_bytes() const { return {sge.addr, sge.length}; }
  Range bytes() const { return region ? region->locate(named_bytes()) : named_bytes(); }
};

struct Qp;

/// A load that may have been waiting for part of a Write.
struct Glimpse {
  Epoch epoch;
  Origin origin;
  Origin post;
  Range bytes;
  bool relaxed;
};

/// A send request, or a receive.
struct Request {
  /// Null for a receive, which has of `is` only the slot.
  std::shared_ptr<Qp> qp;
  trace::ObjectId queue;
  trace::SendPosted is;
  /// Counts the QP's sends, from one.
  uint64_t sequence;
  std::vector<Segment> segments;
  Origin origin;
  Epoch posted;
  /// What happened before it: its poster's past, and then what it met at the responder.
  Clock clock;

  bool arrived = false;
  bool found_no_receive = false;
  /// When the program got its buffers back.
  std::optional<Epoch> retired;
  /// For a receive, what filled it.
  std::shared_ptr<Request> message;
  std::optional<Glimpse> glimpse;
  /// For a Write: a place that tested one of its words before anything had told of it.
  std::optional<trace::StackId> peek;
  /// For a receive: another was posted on its bytes, so the program cannot care what they hold.
  bool shares_buffer = false;
  /// For a receive: the longest message that its queue has had, and a touch that is an error if
  /// its own is longer than the number with it.
  std::shared_ptr<uint64_t> longest_message;
  std::unique_ptr<std::pair<uint64_t, Draft>> touch_beyond;

  bool is_one_of(OpcodeSet opcodes) const { return qp && is_in(is.opcode, opcodes); }
  bool has(ibv_send_flags flag) const { return (is.flags & flag) != 0; }
  bool fills_its_buffers() const { return !qp || is_one_of(kFetches); }
  bool is_retired_for(const Clock& viewer) const { return retired && viewer.covers(*retired); }
  /// Whether the viewer knows that the responder's memory has it.
  bool is_placed_for(const Clock& viewer) const;
  /// Whether the viewer has any sign that the adapter has carried it out.
  bool is_done_for(const Clock& viewer) const;

  /// "Write", "receive" and so on.
  std::string_view name() const;
  Cited post() const;
};
using RequestPtr = std::shared_ptr<Request>;

struct Qp {
  trace::QpCreated is;
  trace::QpModified mode;
  Origin created;
  bool failed = false;
  /// What it was connected to, which its Writes keep known after its end.
  std::weak_ptr<Qp> peer;
  /// Its completions that are in the send CQ, and in the receive CQ.
  std::array<uint64_t, 2> unpolled{};

  /// Posted, and not yet retired.
  std::deque<RequestPtr> sends;
  uint64_t last_sequence = 0;
  /// The Reads and Atomics among them that no fence has followed.
  std::deque<RequestPtr> unfenced;
  /// The last request before the last fenced one.
  uint64_t last_fence = 0;
  /// What its requests have met at the responder, which those after them follow.
  Clock met;
  /// Stands for the responder as it executes this QP's atomics.
  std::optional<Agent> agent;

  /// How far its requests are known to have reached the responder's memory.
  Progress placed;
  /// How far they have been seen there by a load, which proves nothing of the others.
  Progress glimpsed;
  Glimpse last_glimpse;

  /// The last request to arrive that no later Write can bring an earlier one past.
  uint64_t last_publisher = 0;
  /// The last request that told the responder's program something, which a Read may lag behind.
  RequestPtr last_notice;
  /// A post that found the queue full, if none has succeeded since.
  std::optional<Draft> overflow;

  /// Stands for whoever sends to it from other machines.
  std::shared_ptr<Qp> imagined_peer;
  bool imagined = false;

  RequestPtr find(trace::Slot slot) const;
  bool is_connected_elsewhere() const {
    return is.transport != Transport::kUd && mode.peer == QpNumber{};
  }
  bool is_working() const { return !failed && mode.state != IBV_QPS_ERR; }
};

struct Cq {
  trace::CqCreated is;
  Origin created;
  uint64_t queued = 0;
  std::optional<trace::ThreadId> last_poller;

  std::optional<Origin> last_armed;
  bool armed = false;
  bool solicited_only = false;
  bool event_due = false;
  /// Completions that were there when it was armed, and still are.
  uint64_t older_than_arming = 0;

  void remove(uint64_t completions) {
    queued -= std::min(queued, completions);
    older_than_arming -= std::min(older_than_arming, completions);
  }
};

}  // namespace verbatim::check
