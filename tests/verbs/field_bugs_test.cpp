#include <array>

#include "verbs/fixture.h"

/// Faults that have been reported against Soft-RoCE, each widened to its whole kind.
namespace verbatim::test {
namespace {

using FieldBugs = DeviceTest;

/// Posts a transfer through ibv_wr_*() rather than ibv_post_send().
void post_extended(ibv_qp* plain, const Work& work) {
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(plain);
  const ibv_send_wr& wr = work.wr;
  const auto [address, rkey] = wr.wr.rdma;
  ibv_wr_start(qp);
  qp->wr_flags = wr.send_flags & ~IBV_SEND_INLINE;
  switch (wr.opcode) {
    case IBV_WR_SEND: ibv_wr_send(qp); break;
    case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(qp, wr.imm_data); break;
    case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp, rkey, address); break;
    case IBV_WR_RDMA_WRITE_WITH_IMM: ibv_wr_rdma_write_imm(qp, rkey, address, wr.imm_data); break;
    default: ibv_wr_rdma_read(qp, rkey, address);
  }
  if ((wr.send_flags & IBV_SEND_INLINE) != 0) {
    std::vector<ibv_data_buf> pieces;
    for (const ibv_sge& sge : work.sges) {
      pieces.push_back({reinterpret_cast<void*>(sge.addr), sge.length});
    }
    ibv_wr_set_inline_data_list(qp, pieces.size(), pieces.data());
  } else {
    ibv_wr_set_sge_list(qp, work.sges.size(), work.sges.data());
  }
  must(ibv_wr_complete(qp));
}

/// Moves one message, in pieces of the given lengths, through each interface, and checks both ends.
void expect_transfer(const Pair& pair, ibv_wr_opcode opcode, const std::vector<uint32_t>& lengths,
                     unsigned flags = 0) {
  const auto& [a, b] = pair;
  Work work = Work(opcode, {}, b.memory.remote()).with(flags);
  work.wr.imm_data = kImmediate;
  uint32_t total = 0;
  for (const uint32_t length : lengths) {
    work.sges.push_back(a.memory.sge(total, length));
    total += length;
  }
  const bool reads = opcode == IBV_WR_RDMA_READ;
  const bool receives = !reads && opcode != IBV_WR_RDMA_WRITE;
  const Region& source = reads ? b.memory : a.memory;
  const Region& target = reads ? a.memory : b.memory;
  for (const bool extended : {false, true}) {
    SCOPED_TRACE(testing::Message() << "opcode " << opcode << ", " << total << " bytes, flags "
                                    << flags << ", extended " << extended);
    source.write(0, pattern(total + 8, total));
    target.write(0, Bytes(total + 8));
    if (receives) post_receive(b.qp, b.memory.sge(0, total + 8));
    extended ? post_extended(a.qp, work) : work.post(a.qp);
    await_success(a.send_cq);
    if (receives) {
      const ibv_wc received = await_success(b.receive_cq);
      EXPECT_EQ(received.byte_len, total);
      EXPECT_TRUE(opcode == IBV_WR_SEND || received.imm_data == kImmediate);
    }
    EXPECT_TRUE(target.read(0, total) == source.read(0, total));
    EXPECT_EQ(target.word(total), 0);
  }
}

constexpr std::array kTransfers = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                                   IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ};

// https://github.com/linux-rdma/rdma-core/pull/1744
TEST_F(FieldBugs, AListsLengthIsTheSumOfItsUnequalEntries) {
  const Pair pair(device, {.send_ops = kAllSendOps});
  for (const ibv_wr_opcode opcode : kTransfers) {
    for (const std::vector<uint32_t>& lengths :
         {std::vector<uint32_t>{1, 30}, {30, 1}, {0, 5, 0, 9}, {17, 3, 40, 2}}) {
      expect_transfer(pair, opcode, lengths);
      if (opcode != IBV_WR_RDMA_READ) expect_transfer(pair, opcode, lengths, IBV_SEND_INLINE);
    }
    expect_transfer(pair, opcode, {5000, 1, 9000});
  }
}

// https://github.com/linux-rdma/rdma-core/pull/1139
TEST_F(FieldBugs, PostingTooEarlyFailsAtOnceWithAPositiveError) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    const Endpoint endpoint(device, {.type = type});
    for (const char* when : {"new", "reset"}) {
      ibv_recv_wr receive{};
      ibv_recv_wr* bad_receive = nullptr;
      EXPECT_EQ(ibv_post_recv(endpoint.qp, &receive, &bad_receive), EINVAL) << when;
      EXPECT_EQ(bad_receive, &receive);
      ibv_send_wr send{.opcode = IBV_WR_SEND};
      ibv_send_wr* bad_send = nullptr;
      EXPECT_EQ(ibv_post_send(endpoint.qp, &send, &bad_send), EINVAL) << when;
      EXPECT_EQ(bad_send, &send);
      endpoint.connect(endpoint.address());
      must(try_move(endpoint.qp, IBV_QPS_ERR));
      EXPECT_TRUE(stays_empty(endpoint.receive_cq)) << "nothing was queued";
      must(try_move(endpoint.qp, IBV_QPS_RESET));
    }
  }
}

// https://github.com/SoftRoCE/rxe-dev/issues/69
TEST_F(FieldBugs, MessagesAroundEveryMtuComplete) {
  const Pair pair(device, {.bytes = 300 * kPage, .send_ops = kAllSendOps});
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    pair.reconnect([&](ibv_qp_attr& set) { set.path_mtu = mtu; });
    const uint32_t bytes = 128U << mtu;
    for (const ibv_wr_opcode opcode : kTransfers) {
      for (const uint32_t length : {bytes - 1, bytes, bytes + 1, 2 * bytes, 3 * bytes + 1}) {
        expect_transfer(pair, opcode, {length});
      }
    }
  }
  for (const ibv_wr_opcode opcode : kTransfers) expect_transfer(pair, opcode, {(1U << 20) + 1});
}

// https://github.com/SoftRoCE/librxe-dev/issues/15
TEST_F(FieldBugs, EveryLegalMixOfOpcodeAndFlagsIsAccepted) {
  constexpr unsigned kAllFlags =
      IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
  constexpr uint64_t kUcOps = IBV_QP_EX_WITH_RDMA_READ - 1;
  const Pair rc(device, {.send_ops = kAllSendOps, .signal_all = true});
  const Pair uc(device, {.type = IBV_QPT_UC, .send_ops = kUcOps, .signal_all = true});
  for (const ibv_wr_opcode opcode : kTransfers) {
    const bool reads = opcode == IBV_WR_RDMA_READ;
    for (unsigned flags = 0; flags <= kAllFlags; ++flags) {
      if (reads && (flags & IBV_SEND_INLINE) != 0) continue;
      for (const std::vector<uint32_t>& lengths : {std::vector<uint32_t>{}, {0}, {24}}) {
        expect_transfer(rc, opcode, lengths, flags);
        if (!reads) expect_transfer(uc, opcode, lengths, flags & ~IBV_SEND_FENCE);
      }
    }
  }
}

}  // namespace
}  // namespace verbatim::test
