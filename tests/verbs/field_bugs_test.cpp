#include <array>

#include "verbs/extended_post.h"
#include "verbs/fixture.h"

/// Faults that have been reported against Soft-RoCE, each widened to its whole kind.
namespace verbatim::test {
namespace {

using FieldBugs = DeviceTest;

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
    must(extended ? try_post_extended(a.qp, work) : work.try_post(a.qp));
    await_success(a.send_cq);
    if (receives) {
      const ibv_wc received = await_success(b.receive_cq);
      EXPECT_EQ(received.byte_len, total);
      EXPECT_TRUE(opcode == IBV_WR_SEND || received.imm_data == kImmediate);
    }
    EXPECT_WRITTEN(target.read(0, total) == source.read(0, total), true);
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

TEST_F(FieldBugs, TheSameHoldsForDatagramsAndSharedReceives) {
  const auto srq = create_srq(2, 3);
  const Pair pair(device, {.type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_SEND},
                  EndpointOptions{.type = IBV_QPT_UD, .srq = srq});
  const auto& [a, b] = pair;
  const auto ah = device.create_ah(device.address());
  a.memory.write(0, pattern(31));
  for (const unsigned flags : {0U, unsigned{IBV_SEND_INLINE}}) {
    b.memory.write(0, Bytes(kPage));
    must(try_receive(srq, {b.memory.sge(0, 3), b.memory.sge(3, 50), b.memory.sge(53, 18)}));
    Work work(IBV_WR_SEND, {a.memory.sge(0, 1), a.memory.sge(1, 30)});
    must(try_post_extended(a.qp, work.with(flags).to(ah, b.qp->qp_num)));
    EXPECT_EQ(await_success(b.receive_cq).byte_len, kGrhBytes + 31);
    EXPECT_EQ(b.memory.read(kGrhBytes, 31), pattern(31));
  }
}

// https://github.com/linux-rdma/rdma-core/pull/1139
TEST_F(FieldBugs, PostingTooEarlyFailsAtOnceWithAPositiveError) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND}) {
    const Endpoint endpoint(device, {.type = type, .send_ops = send_ops_of(type)});
    for (const char* when : {"new", "reset"}) {
      ibv_recv_wr receive{};
      ibv_recv_wr* bad_receive = nullptr;
      EXPECT_EQ(ibv_post_recv(endpoint.qp, &receive, &bad_receive), EINVAL) << when;
      EXPECT_EQ(bad_receive, &receive);
      ibv_send_wr send{.opcode = IBV_WR_SEND};
      ibv_send_wr* bad_send = nullptr;
      EXPECT_EQ(ibv_post_send(endpoint.qp, &send, &bad_send), EINVAL) << when;
      EXPECT_EQ(bad_send, &send);
      EXPECT_EQ(try_post_extended(endpoint.qp, Work(IBV_WR_SEND)), EINVAL) << when;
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
  const Pair rc(device, {.send_ops = kAllSendOps, .signal_all = true});
  const Pair uc(device,
                {.type = IBV_QPT_UC, .send_ops = send_ops_of(IBV_QPT_UC), .signal_all = true});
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
