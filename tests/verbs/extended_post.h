#pragma once

#include "support/work.h"

namespace verbatim::test {

/// Work keeps an ATOMIC WRITE's operands where it keeps a fetch-and-add's.
inline Work atomic_write(Remote word, uint64_t value) {
  Work work(IBV_WR_ATOMIC_WRITE);
  work.wr.wr.atomic = {word.address, value, 0, word.rkey};
  return work;
}

inline void build_request(ibv_qp_ex* qp, const ibv_send_wr& wr) {
  const auto [address, rkey] = wr.wr.rdma;
  const auto& [word, operand, swap, word_key] = wr.wr.atomic;
  switch (wr.opcode) {
    case IBV_WR_SEND: return ibv_wr_send(qp);
    case IBV_WR_SEND_WITH_IMM: return ibv_wr_send_imm(qp, wr.imm_data);
    case IBV_WR_SEND_WITH_INV: return ibv_wr_send_inv(qp, wr.invalidate_rkey);
    case IBV_WR_RDMA_WRITE: return ibv_wr_rdma_write(qp, rkey, address);
    case IBV_WR_RDMA_WRITE_WITH_IMM: return ibv_wr_rdma_write_imm(qp, rkey, address, wr.imm_data);
    case IBV_WR_RDMA_READ: return ibv_wr_rdma_read(qp, rkey, address);
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return ibv_wr_atomic_fetch_add(qp, word_key, word, operand);
    case IBV_WR_ATOMIC_CMP_AND_SWP: return ibv_wr_atomic_cmp_swp(qp, word_key, word, operand, swap);
    case IBV_WR_ATOMIC_WRITE: return ibv_wr_atomic_write(qp, word_key, word, &operand);
    case IBV_WR_LOCAL_INV: return ibv_wr_local_inv(qp, wr.invalidate_rkey);
    default: return ibv_wr_bind_mw(qp, wr.bind_mw.mw, wr.bind_mw.rkey, &wr.bind_mw.bind_info);
  }
}

/// Posts through ibv_wr_*() what Work::try_post() would through ibv_post_send().
[[nodiscard]] inline int try_post_extended(ibv_qp* plain, const Work& work) {
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(plain);
  const ibv_send_wr& wr = work.wr;
  ibv_wr_start(qp);
  qp->wr_id = wr.wr_id;
  qp->wr_flags = wr.send_flags & ~IBV_SEND_INLINE;
  build_request(qp, wr);
  if (plain->qp_type == IBV_QPT_UD) {
    ibv_wr_set_ud_addr(qp, wr.wr.ud.ah, wr.wr.ud.remote_qpn, wr.wr.ud.remote_qkey);
  }
  if ((wr.send_flags & IBV_SEND_INLINE) != 0) {
    std::vector<ibv_data_buf> pieces(work.sges.size());
    for (size_t i = 0; i < pieces.size(); ++i) {
      pieces[i] = {reinterpret_cast<void*>(work.sges[i].addr), work.sges[i].length};
    }
    ibv_wr_set_inline_data_list(qp, pieces.size(), pieces.data());
  } else if (!work.sges.empty()) {
    ibv_wr_set_sge_list(qp, work.sges.size(), work.sges.data());
  }
  return ibv_wr_complete(qp);
}

}  // namespace verbatim::test
