#pragma once

#include "nic/nic.h"

namespace verbatim::link {

/// A connection over which a request has succeeded. Most of what that request had to pass depends
/// only on the two QP contexts and the route, so while those stay the same, later ones skip it.
/// It belongs to whoever holds the send queue's lock.
class Circuit {
 public:
  /// All that a Write, a Read or an atomic needs of the two contexts. With thousands of QPs in use,
  /// the contexts themselves are not in the processor's caches.
  struct Terms {
    nic::QpBlock* sender;
    nic::QpBlock* receiver;
    nic::DomainId pd;
    nic::DomainId remote_pd;
    OpcodeSet permitted;
    Transport transport;
    uint8_t mtu_shift;
  };

  /// Call this after an attempt in the full lane, while it still has its pins and no request waits.
  void close(nic::Pipeline& pipeline, const nic::QpView& qp);
  /// Call this when a request has to wait, since later ones must not pass it.
  void open() { epoch_ = 0; }

  /// Pins both ends, and says whether they and the route are unchanged and in working order.
  template <class Lane>
  bool pin(Lane& pipeline) const {
    const nic::Nic& nic = pipeline.nic;
    return LIKELY(epoch_ == nic.memory.subnet.epoch.load(std::memory_order_acquire)) &&
           nic.qps.pin(pipeline.pass, sender_) && nic.qps.pin(pipeline.pass, receiver_) &&
           LIKELY(nic::state_of(*sender_.guard) == IBV_QPS_RTS) &&
           LIKELY(nic::accepts_requests(nic::state_of(*receiver_.guard))) &&
           LIKELY(liveness_->alive());
  }

  const Terms& terms() const { return terms_; }
  const nic::QpView& sender() const { return *sender_.value; }
  const nic::QpView& receiver() const { return *receiver_.value; }

  /// A peer that polls its memory has the line, which takes as long to come as the checks do. So
  /// it is asked for first, on a guess that costs nothing if it is wrong.
  void prepare_write(RemoteAddress target) const {
    __builtin_prefetch(reinterpret_cast<void*>(raw(target) + displacement_), 1);
  }
  void note_write(RemoteAddress target, const std::byte* mapped) {
    displacement_ = reinterpret_cast<uintptr_t>(mapped) - raw(target);
  }

 private:
  /// No subnet has zero.
  uint32_t epoch_ = 0;
  uintptr_t displacement_ = 0;
  nic::ContextCache<nic::QpView>::Bookmark sender_;
  nic::ContextCache<nic::QpView>::Bookmark receiver_;
  const fabric::Liveness* liveness_ = nullptr;
  Terms terms_{};
};

}  // namespace verbatim::link
