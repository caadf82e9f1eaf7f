// The attributes that take a connection's QP from state to state.

#include "cm/protocol/connection_table.h"

namespace verbatim::cm {

QpStep Connection::qp_step(ibv_qp_state to) const {
  require(is_live() || (state_ == State::kReqSent && to == IBV_QPS_INIT),
          "the id's connection has not got that far, or has ended");
  const bool responds = type_ == IBV_QPT_RC || type_ == IBV_QPT_XRC_RECV;
  const bool requests = type_ == IBV_QPT_RC || type_ == IBV_QPT_XRC_SEND;
  QpStep step{{.qp_state = to}, IBV_QP_STATE};
  ibv_qp_attr& qp = step.attributes;
  const auto set = [&](int bit, auto& field, auto value, bool applies = true) {
    if (!applies) return;
    field = value;
    step.mask |= bit;
  };
  switch (to) {
    case IBV_QPS_INIT:
      set(IBV_QP_PORT, qp.port_num, limits::kPort);
      set(IBV_QP_PKEY_INDEX, qp.pkey_index, table_.adapter_.index_of(path_.pkey).value_or(0));
      set(IBV_QP_ACCESS_FLAGS, qp.qp_access_flags,
          IBV_ACCESS_REMOTE_WRITE |
              (responder_resources_ > 0 ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0));
      break;
    case IBV_QPS_RTR:
      set(IBV_QP_AV, qp.ah_attr, table_.adapter_.address_vector(path_));
      set(IBV_QP_PATH_MTU, qp.path_mtu, static_cast<ibv_mtu>(path_.mtu.value()));
      set(IBV_QP_DEST_QPN, qp.dest_qp_num, raw(peer_qp_));
      set(IBV_QP_RQ_PSN, qp.rq_psn, raw(receive_psn_));
      set(IBV_QP_MAX_DEST_RD_ATOMIC, qp.max_dest_rd_atomic, responder_resources_, responds);
      set(IBV_QP_MIN_RNR_TIMER, qp.min_rnr_timer, 0, responds);
      break;
    case IBV_QPS_RTS:
      set(IBV_QP_SQ_PSN, qp.sq_psn, raw(send_psn_));
      set(IBV_QP_TIMEOUT, qp.timeout, ack_timeout_, requests || responds);
      set(IBV_QP_RETRY_CNT, qp.retry_cnt, retries_, requests);
      set(IBV_QP_RNR_RETRY, qp.rnr_retry, rnr_retries_, requests);
      set(IBV_QP_MAX_QP_RD_ATOMIC, qp.max_rd_atomic, initiator_depth_, requests);
      break;
    default: fail(EINVAL, "the connection manager has attributes only for INIT, RTR and RTS");
  }
  return step;
}

}  // namespace verbatim::cm
