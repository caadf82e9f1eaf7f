#pragma once

#include "support/waiting.h"
#include "support/work.h"

namespace verbatim::test {

/// How to reach a QP. Plain data, so it can be sent to a peer.
struct QpAddress {
  PortAddress port;
  uint32_t number;
};

/// Attributes that are right for every transition towards `peer`. A test changes what it is about.
/// A silent peer is given up after about half a second; a missing receive is awaited for ever.
ibv_qp_attr attributes_for(const Device& device, const QpAddress& peer);

/// The attributes that the step up to INIT, RTR or RTS requires, as ibv_modify_qp(3) lists them.
int required_mask(ibv_qp_type type, ibv_qp_state state);

/// Takes a QP from its present state up to `state`, one step at a time.
void bring_up(ibv_qp* qp, ibv_qp_attr attributes, ibv_qp_state state = IBV_QPS_RTS,
              const Here& where = Here::current());
/// A transition that needs no attribute.
[[nodiscard]] int try_move(ibv_qp* qp, ibv_qp_state state);
ibv_qp_attr query(ibv_qp* qp);
inline ibv_qp_state state_of(ibv_qp* qp) { return query(qp).qp_state; }

struct EndpointOptions {
  ibv_qp_type type = IBV_QPT_RC;
  ibv_qp_cap cap = {.max_send_wr = 64,
                    .max_recv_wr = 64,
                    .max_send_sge = 4,
                    .max_recv_sge = 4,
                    .max_inline_data = 64};
  size_t bytes = 16 * kPage;
  int cq_entries = 255;
  ibv_comp_channel* channel = nullptr;
  ibv_srq* srq = nullptr;
  ibv_pd* pd = nullptr;   ///< Instead of the device's.
  uint64_t send_ops = 0;  ///< Makes an extended QP.
  bool signal_all = false;
  bool one_cq = false;  ///< Receives complete in send_cq too.
};

/// A QP with two CQs and a region of its own.
struct Endpoint {
  explicit Endpoint(const Device& device, const EndpointOptions& options = {});

  QpAddress address() const { return {device->address(), qp->qp_num}; }
  void connect(const QpAddress& peer, const Here& where = Here::current()) const {
    bring_up(qp, attributes_for(*device, peer), IBV_QPS_RTS, where);
  }
  /// Posts a signaled request and gives the status of the next send completion.
  [[nodiscard]] ibv_wc_status run(Work work, const Here& where = Here::current()) const {
    work.post(qp, where);
    return await_completion(send_cq, where).status;
  }

  const Device* device;
  Region memory;
  Owned<ibv_cq> send_cq;
  Owned<ibv_cq> receive_cq;
  ibv_qp_cap granted{};
  Owned<ibv_qp> qp;
};

/// Two endpoints on one device, connected to each other.
struct Pair {
  using Adjust = std::function<void(ibv_qp_attr&)>;

  explicit Pair(const Device& device, const EndpointOptions& options = {},
                const Adjust& adjust = {})
      : Pair(device, options, options, adjust) {}
  Pair(const Device& device, const EndpointOptions& for_a, const EndpointOptions& for_b,
       const Adjust& adjust = {});

  /// Resets both QPs and connects them again.
  void reconnect(const Adjust& adjust = {}) const;

  Endpoint a;
  Endpoint b;
};

}  // namespace verbatim::test
