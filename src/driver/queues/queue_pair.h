#pragma once

#include "driver/queues/shared_receive_queue.h"

namespace verbatim::driver {

/// ibv_qp_ex, with what rdma-core has added to it since release 44.
struct ExtendedQp : ibv_qp_ex {
  void (*wr_flush)(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, size_t length, uint8_t type,
                   uint8_t level);
};

class QueuePair : public ExtendedQp, public Object {
 public:
  static constexpr Kind kKind = Kind::kQp;

  /// Writes the granted sizes back into `attributes`.
  QueuePair(DeviceContext& device, ibv_qp_init_attr_ex& attributes);
  ~QueuePair() override;

  static QueuePair& from(ibv_qp* qp) {
    return static_cast<QueuePair&>(*reinterpret_cast<ibv_qp_ex*>(qp));
  }
  void* public_handle() override { return &qp_base; }
  QpNumber number() const { return QpNumber{qp_base.qp_num}; }
  bool is_extended() const { return extended_; }
  SendQueue& sends() { return sends_; }

  /// ibv_post_recv().
  int post_receives(ibv_recv_wr* list, ibv_recv_wr** failed);

  void modify(const ibv_qp_attr& given, int mask);
  void query(ibv_qp_attr& attributes, ibv_qp_init_attr& creation);
  void set_membership(const Gid& gid, Lid lid, bool member);

 private:
  void prepare_to_destroy() override;
  void enter(ibv_qp_state state, const ibv_qp_attr& attributes, int mask);
  void flush_receives();
  int refuse_receives() const;

  Transport transport_;
  bool extended_;
  bool signals_all_;
  ibv_qp_cap sizes_;
  PublishedQp published_;
  SendQueue sends_;
  std::optional<ReceiveQueue> receives_;
  const nic::Guard& guard_;

  std::mutex mutex_;
  ibv_qp_attr attributes_{};
  const XrcDomain* xrc_domain_ = nullptr;
  std::vector<std::pair<Gid, Lid>> groups_;
};

}  // namespace verbatim::driver
