#pragma once

#include "driver/domains.h"
#include "driver/queues/published_qp.h"

namespace verbatim::driver {

class SharedReceiveQueue : public ibv_srq, public Object {
 public:
  static constexpr Kind kKind = Kind::kSrq;

  /// Writes the granted sizes back into `attributes`.
  SharedReceiveQueue(DeviceContext& device, ibv_srq_init_attr_ex& attributes);
  ~SharedReceiveQueue() override;

  void* public_handle() override { return static_cast<ibv_srq*>(this); }
  ReceiveQueue& queue() { return queue_; }
  nic::DomainId domain() const { return static_cast<const Pd*>(pd)->id(); }
  bool is_xrc() const { return xrc_.has_value(); }
  /// The number by which XRC requests name it.
  QpNumber number() const;

  int post(ibv_recv_wr* list, ibv_recv_wr** failed) {
    return driver().inherited() ? report_post(EINVAL, list, failed)
                                : queue_.post("post_srq_recv", list, failed);
  }
  void modify(ibv_srq_attr& attributes, int mask);
  ibv_srq_attr query();

 private:
  struct Xrc {
    explicit Xrc(Object& srq);

    PublishedQp published;
    ibv_qp_cap no_requests{};
    SendQueue sends;
  };

  void resize(uint32_t depth);

  ReceiveQueue queue_;
  std::optional<Xrc> xrc_;
};

}  // namespace verbatim::driver
