#pragma once

#include "driver/queues/completion_queue.h"

namespace verbatim::driver {

/// A QP context from its publication to its withdrawal: what a QP and an XRC SRQ have in common.
class PublishedQp {
 public:
  explicit PublishedQp(Object& object) : object_(object), lease_(object.driver().qp_contexts()) {}
  PublishedQp(const PublishedQp&) = delete;

  QpNumber number() const { return nic::make_qp_number(lease_.id(), lease_.generation()); }
  ibv_qp_state state() const { return ibv_qp_state(lease_.guard().live.load()); }
  const ContextPool::Lease& lease() const { return lease_; }
  /// Write to it only under lease().change().
  nic::QpContext& context() const { return object_.driver().memory().qp_context(lease_.id()); }

  /// Adds what identifies the owner, and the places of the queues, to `initial`.
  void publish(nic::QpContext initial, ibv_qp_state state, Endpoint endpoint,
               CompletionQueue* send_cq, CompletionQueue* receive_cq);
  /// Call this before the queues go.
  void withdraw();
  /// Drops the completions of a QP that has entered RESET, and empties its queues. This waits for
  /// pollers, who may post or change QPs meanwhile, so it must not hold a Clear or a queue's lock.
  void finish_reset();

 private:
  void purge_completions();

  Object& object_;
  ContextPool::Lease lease_;
  Endpoint endpoint_{};
  CompletionQueue* send_cq_ = nullptr;
  CompletionQueue* receive_cq_ = nullptr;
};

}  // namespace verbatim::driver
