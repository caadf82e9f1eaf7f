// The ibv_wr_*() way of posting: a builder for each opcode, then setters for its data.

#include "driver/queues/operands.h"
#include "preload/verbs/operations.h"

namespace verbatim::preload {
namespace {

using nic::WorkRequest;

driver::SendQueue& queue_of(ibv_qp_ex* qp) { return static_cast<driver::QueuePair&>(*qp).sends(); }

/// Starts a request with the operands that most opcodes have. Null once the batch has failed.
WorkRequest* build(ibv_qp_ex* qp, Opcode opcode, uint32_t immediate = 0, uint32_t rkey = 0,
                   uint64_t address = 0, uint64_t operand = 0, uint64_t swap = 0) {
  WorkRequest* request = queue_of(qp).stage(opcode, qp->wr_id, qp->wr_flags);
  if (UNLIKELY(request == nullptr)) {
    return nullptr;
  }
  request->immediate = immediate;
  request->rkey = RKey{rkey};
  request->remote = RemoteAddress{address};
  request->operand = operand;
  request->swap = swap;
  return request;
}

/// Fails the batch unless there is a request and `describe` accepts it.
template <class Describe>
void amend(ibv_qp_ex* qp, Describe describe) {
  WorkRequest* request = queue_of(qp).staged();
  if (request == nullptr || !describe(*request)) queue_of(qp).fail_batch(EINVAL);
}

void add_message_builders(ibv_qp_ex& table) {
  table.wr_send = [](ibv_qp_ex* qp) { build(qp, Opcode::kSend); };
  table.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
    build(qp, Opcode::kSendWithImmediate, immediate);
  };
  table.wr_send_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
    build(qp, Opcode::kSendWithInvalidate, rkey);
  };
  table.wr_send_tso = [](ibv_qp_ex* qp, void* /*header*/, uint16_t /*size*/, uint16_t /*mss*/) {
    queue_of(qp).fail_batch(EOPNOTSUPP);
  };
}

void add_memory_builders(driver::ExtendedQp& table) {
  table.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    build(qp, Opcode::kWrite, 0, rkey, address);
  };
  table.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 immediate) {
    build(qp, Opcode::kWriteWithImmediate, immediate, rkey, address);
  };
  table.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    build(qp, Opcode::kRead, 0, rkey, address);
  };
  table.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t add) {
    build(qp, Opcode::kFetchAdd, 0, rkey, address, add);
  };
  table.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare,
                               uint64_t swap) {
    build(qp, Opcode::kCompareSwap, 0, rkey, address, compare, swap);
  };
  table.wr_atomic_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, const void* value) {
    build(qp, Opcode::kAtomicWrite, 0, rkey, address);
    amend(qp, [=](WorkRequest& request) {
      if (value != nullptr) std::memcpy(&request.operand, value, sizeof request.operand);
      return value != nullptr;
    });
  };
  table.wr_flush = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, size_t length, uint8_t type,
                      uint8_t level) {
    build(qp, Opcode::kFlush, type | level << 8, rkey, address, length);
    if (type == 0 || type > (kFlushGlobal | kFlushPersistent) || level > kFlushWholeRegion) {
      queue_of(qp).fail_batch(EINVAL);
    }
  };
  table.wr_local_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
    build(qp, Opcode::kLocalInvalidate, rkey);
  };
  table.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, uint32_t rkey,
                        const ibv_mw_bind_info* binding) {
    build(qp, Opcode::kBindWindow);
    amend(qp, [=](WorkRequest& request) {
      return binding != nullptr &&
             driver::describe_bind(request, window, nic::MemoryKind::kWindowType2, RKey{rkey},
                                   *binding);
    });
  };
}

void add_setters(ibv_qp_ex& table) {
  table.wr_set_sge = [](ibv_qp_ex* qp, uint32_t lkey, uint64_t address, uint32_t length) {
    queue_of(qp).stage_entry({address, length, lkey});
  };
  table.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* sges) {
    queue_of(qp).stage_data({sges, count});
  };
  table.wr_set_inline_data = [](ibv_qp_ex* qp, void* bytes, size_t length) {
    queue_of(qp).stage_inline(bytes, length);
  };
  table.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* parts) {
    if (count > 0 && parts == nullptr) return queue_of(qp).fail_batch(EINVAL);
    for (const ibv_data_buf& part : std::span(parts, count)) {
      queue_of(qp).stage_inline(part.addr, part.length);
    }
  };
  table.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* address, uint32_t number, uint32_t qkey) {
    amend(qp, [=](WorkRequest& request) {
      return qp->qp_base.qp_type == IBV_QPT_UD &&
             driver::describe_datagram(request, address, QpNumber{number}, QKey{qkey});
    });
  };
  table.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t number) {
    amend(qp, [=](WorkRequest& request) {
      request.target = QpNumber{number};
      return qp->qp_base.qp_type == IBV_QPT_XRC_SEND;
    });
  };
}

}  // namespace

void add_work_request_operations(driver::ExtendedQp& table) {
  table.wr_start = [](ibv_qp_ex* qp) { queue_of(qp).begin(); };
  table.wr_complete = [](ibv_qp_ex* qp) { return queue_of(qp).commit(); };
  table.wr_abort = [](ibv_qp_ex* qp) { queue_of(qp).abort(); };
  add_message_builders(table);
  add_memory_builders(table);
  add_setters(table);
}

}  // namespace verbatim::preload
