#pragma once

#include "driver/driver.h"
#include "driver/queues/report_post.h"
#include "link/circuit.h"
#include "os/biased_lock.h"

namespace verbatim::driver {

/// The owner's side of a QP's send queue. A request is executed as it is posted, and goes into
/// the ring only if it has to wait. It keeps its place until a completion at or after it is polled.
class SendQueue {
 public:
  /// As much of a refused request as may explain that.
  struct Shape {
    uint32_t opcode;
    size_t sges;
    size_t inline_bytes;
  };

  /// `sizes` have been checked, and are rounded up to what is granted.
  SendQueue(Driver& driver, QpNumber number, Transport transport, ibv_qp_cap& sizes,
            bool signal_all);
  ~SendQueue();

  nic::QpBlock& block() const { return *reinterpret_cast<nic::QpBlock*>(block_.data()); }
  uint64_t block_offset() const { return block_.offset(); }
  uint32_t depth() const { return depth_; }
  nic::RingPlace place() const { return place_; }

  /// ibv_post_send().
  int post(ibv_send_wr* list, ibv_send_wr** failed) {
    return LIKELY(list != nullptr && list->opcode < kExpressOpcodes)
               ? lanes_[list->opcode].post(*this, list, failed)
               : post_list(list, failed);
  }
  /// The same with no shortcut for a lone request.
  int post_list(ibv_send_wr* list, ibv_send_wr** failed,
                nic::MemoryKind window_kind = nic::MemoryKind::kWindowType2);

  // The ibv_wr_*() interface: between begin() and commit() or abort(), requests are built in the
  // ring, beyond its tail. The first mistake fails the whole batch.

  void begin();
  /// Null after a mistake, as is staged().
  nic::WorkRequest* stage(Opcode opcode, uint64_t wr_id, uint32_t flags);
  nic::WorkRequest* staged() { return current_ != nullptr ? &current_->request : nullptr; }
  void stage_data(nic::SgeList sges);
  /// The same for one entry, with no loop.
  void stage_entry(ibv_sge sge);
  /// Adds to the request's inline bytes.
  void stage_inline(const void* bytes, size_t length);
  void fail_batch(int error, const Shape& request = {raw(Opcode::kSend)});
  int commit();
  void abort();

  /// Returns a completed request's wr_id, and frees its place and those before it.
  uint64_t retire(uint16_t slot) {
    const uint64_t wr_id = wr_ids_[slot & mask_];
    retired_.store(slot + 1, std::memory_order_release);
    return wr_id;
  }

  /// Carries on with the requests that wait, as far as they go.
  void resume();

  os::BiasedLock& lock() { return lock_; }
  /// Needs a Clear of the QP. Returns the place of the wire's state, which lasts while it is
  /// `used`.
  os::Range use_wire(bool used);
  /// Needs lock() and a Clear of the QP.
  void reset();
  /// Follows that, once the completions have been dropped.
  void forget_posts();

 private:
  /// The opcodes below this have express lanes.
  static constexpr uint32_t kExpressOpcodes = raw(Opcode::kFetchAdd) + 1;
  /// The ways into one of them: as the program posts a request, and once it has been described.
  struct Lane {
    int (*post)(SendQueue&, ibv_send_wr*, ibv_send_wr**) noexcept;
    bool (*attempt)(SendQueue&, nic::Reader&, const nic::WorkRequest&, ibv_sge) noexcept;
  };

  bool has_room(uint32_t ahead) const;
  int admit(uint32_t opcode, uint32_t ahead) const;
  void start(nic::WorkRequest& request, Opcode opcode, uint32_t flags, uint32_t ahead) const;
  int measure(nic::WorkRequest& request, nic::SgeList sges) const;
  int describe(nic::WorkRequest& request, const ibv_send_wr& wr, nic::SgeList sges,
               nic::MemoryKind window_kind);

  static const Lane* lanes_for(Transport transport);
  template <nic::Service kService, Opcode kOpcode>
  static constexpr Lane lane(bool traced);
  template <nic::Service kService, Opcode kOpcode>
  static int post_alone(SendQueue& self, ibv_send_wr* wr, ibv_send_wr** failed) noexcept;
  template <nic::Service kService, Opcode kOpcode>
  static bool attempt_described(SendQueue& self, nic::Reader& reader,
                                const nic::WorkRequest& request, ibv_sge sge) noexcept;
  template <nic::Service kService, Opcode kOpcode>
  bool attempt(nic::Reader& reader, const nic::WorkRequest& request, const ibv_sge& sge);
  bool try_express(nic::Reader& reader, const nic::WorkRequest& request, ibv_sge sge);
  bool try_gathered(nic::Reader& reader, const nic::WorkRequest& request, nic::SgeList sges);
  bool try_in_full(nic::Reader& reader, const nic::WorkRequest& request, nic::SgeList sges);
  /// Returns false if the request has to wait in the ring.
  bool try_now(nic::Reader& reader, const nic::WorkRequest& request, nic::SgeList sges);
  /// With `more` to follow, requests for another machine wait to share a system call.
  void park(const nic::WorkRequest& request, nic::SgeList sges, bool more);
  void publish(uint64_t tail, bool more = false);
  /// Whether the least forgiving NIC leaves the requests up to `tail` for later.
  bool postpone(uint64_t tail);
  /// Leaves what the QP has sent in the port counters.
  void end_flows();
  void check_destinations();
  void trace_post(const nic::WorkRequest& request, nic::SgeList sges, bool chained) const;
  void trace_batch() const;
  /// These tell the log why, and return `error`.
  int refuse(const char* verb, int error, const Shape& request) const;
  int refuse(int error, const ibv_send_wr& wr, nic::SgeList sges) const;

  // A lone request uses only these, up to the circuit.
  os::BiasedLock lock_;
  const Lane* lanes_;
  Transport transport_;
  uint8_t forced_flags_;
  bool hostile_;
  uint16_t posted_ = 0;
  std::atomic<uint16_t> retired_{0};
  uint32_t depth_;
  uint32_t mask_;
  uint32_t inline_bytes_;
  Driver& driver_;
  link::Circuit circuit_;

  std::vector<uint64_t> wr_ids_;
  uint32_t sges_;
  OpcodeSet opcodes_;
  QpNumber number_;
  const nic::Guard& guard_;
  nic::RingPlace place_;
  QueueHeap::Block block_;
  QueueHeap::Block ring_memory_;
  nic::SendRing ring_;
  std::optional<QueueHeap::Block> wire_;

  nic::StoredRequest* current_ = nullptr;
  uint32_t batch_size_ = 0;
  int batch_error_ = 0;
};

/// `ahead` requests have been staged before this one.
inline bool SendQueue::has_room(uint32_t ahead) const {
  const auto outstanding =
      static_cast<uint16_t>(posted_ - retired_.load(std::memory_order_acquire));
  return LIKELY(outstanding + ahead < depth_);
}

inline int SendQueue::admit(uint32_t opcode, uint32_t ahead) const {
  if (UNLIKELY(opcode >= kOpcodeCount || !is_in(Opcode(opcode), opcodes_) ||
               guard_.live.load(std::memory_order_relaxed) < IBV_QPS_RTS)) {
    return EINVAL;
  }
  return has_room(ahead) ? 0 : ENOMEM;
}

inline void SendQueue::start(nic::WorkRequest& request, Opcode opcode, uint32_t flags,
                             uint32_t ahead) const {
  request.opcode = opcode;
  request.flags = flags | forced_flags_;
  request.slot = posted_ + ahead;
}

inline int SendQueue::measure(nic::WorkRequest& request, nic::SgeList sges) const {
  // Every queue takes one entry, and saying so spares a lone request the comparison.
  if (UNLIKELY((sges.size() > 1 && sges.size() > sges_) ||
               (!sges.empty() && sges.data() == nullptr))) {
    return EINVAL;
  }
  uint64_t length = 0;
  for (const ibv_sge& sge : sges) length += sge.length;
  // Too long a message completes with an error.
  request.length = std::min<uint64_t>(length, UINT32_MAX);
  if (!is_in(request.opcode, kSends | kWrites)) request.flags &= ~IBV_SEND_INLINE;
  if (!request.has(IBV_SEND_INLINE)) return 0;
  for (const ibv_sge& sge : sges) {
    if (UNLIKELY(sge.addr == 0 && sge.length != 0)) return EINVAL;
  }
  return UNLIKELY(length > inline_bytes_) ? EINVAL : 0;
}

}  // namespace verbatim::driver
