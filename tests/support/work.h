#pragma once

#include <utility>
#include <vector>

#include "support/device.h"

namespace verbatim::test {

inline constexpr uint32_t kQKey = 0x1234'5678;
/// What a UD receive sets aside for the global header.
inline constexpr uint32_t kGrhBytes = sizeof(ibv_grh);

/// A signaled send request: `Work::write(source, target).id(7).immediate(1).post(qp)`.
struct Work {
  explicit Work(ibv_wr_opcode opcode, std::vector<ibv_sge> list = {}, Remote remote = {})
      : wr{.opcode = opcode, .send_flags = IBV_SEND_SIGNALED}, sges(std::move(list)) {
    wr.wr.rdma = {remote.address, remote.rkey};
  }

  static Work send(ibv_sge source) { return Work(IBV_WR_SEND, {source}); }
  static Work write(ibv_sge source, Remote to) { return Work(IBV_WR_RDMA_WRITE, {source}, to); }
  static Work read(ibv_sge target, Remote from) { return Work(IBV_WR_RDMA_READ, {target}, from); }
  static Work fetch_add(ibv_sge result, Remote word, uint64_t addend) {
    Work work(IBV_WR_ATOMIC_FETCH_AND_ADD, {result});
    work.wr.wr.atomic = {word.address, addend, 0, word.rkey};
    return work;
  }
  static Work compare_swap(ibv_sge result, Remote word, uint64_t expected, uint64_t desired) {
    Work work(IBV_WR_ATOMIC_CMP_AND_SWP, {result});
    work.wr.wr.atomic = {word.address, expected, desired, word.rkey};
    return work;
  }
  /// Binds a type 2 window, under the key `rkey`.
  static Work bind(ibv_mw* window, uint32_t rkey, const ibv_mw_bind_info& info) {
    Work work(IBV_WR_BIND_MW);
    work.wr.bind_mw = {window, rkey, info};
    return work;
  }
  static Work invalidate(uint32_t rkey) {
    Work work(IBV_WR_LOCAL_INV);
    work.wr.invalidate_rkey = rkey;
    return work;
  }

  Work& id(uint64_t wr_id) {
    wr.wr_id = wr_id;
    return *this;
  }
  Work& with(unsigned flags) {
    wr.send_flags |= flags;
    return *this;
  }
  Work& unsignaled() {
    wr.send_flags &= ~IBV_SEND_SIGNALED;
    return *this;
  }
  Work& immediate(uint32_t value) {
    wr.opcode = wr.opcode == IBV_WR_SEND ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
    wr.imm_data = value;
    return *this;
  }
  Work& invalidating(uint32_t rkey) {
    wr.opcode = IBV_WR_SEND_WITH_INV;
    wr.invalidate_rkey = rkey;
    return *this;
  }
  Work& to(ibv_ah* ah, uint32_t qp_number, uint32_t qkey = kQKey) {
    wr.wr.ud = {ah, qp_number, qkey};
    return *this;
  }
  Work& to_srq(uint32_t srq_number) {
    wr.qp_type.xrc.remote_srqn = srq_number;
    return *this;
  }

  /// The request, pointing at `sges`.
  ibv_send_wr* request() {
    wr.sg_list = sges.data();
    wr.num_sge = static_cast<int>(sges.size());
    return &wr;
  }
  [[nodiscard]] int try_post(ibv_qp* qp) {
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(qp, request(), &bad);
  }
  void post(ibv_qp* qp, const Here& where = Here::current()) { must(try_post(qp), where); }

  ibv_send_wr wr;
  std::vector<ibv_sge> sges;
};

/// `queue` is a QP or an SRQ.
template <class Queue>
[[nodiscard]] int try_receive(const Queue& queue, std::vector<ibv_sge> sges, uint64_t id = 0) {
  ibv_recv_wr wr{.wr_id = id, .sg_list = sges.data(), .num_sge = static_cast<int>(sges.size())};
  ibv_recv_wr* bad = nullptr;
  if constexpr (std::is_convertible_v<const Queue&, ibv_srq*>) {
    return ibv_post_srq_recv(queue, &wr, &bad);
  } else {
    return ibv_post_recv(queue, &wr, &bad);
  }
}

void post_receive(const auto& queue, ibv_sge target, uint64_t id = 0,
                  const Here& where = Here::current()) {
  must(try_receive(queue, {target}, id), where);
}

}  // namespace verbatim::test
