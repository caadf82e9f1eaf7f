#include <array>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

// FLUSH, as rdma-core 46 declares it.
constexpr uint64_t kWithFlush = 1U << 11;
constexpr unsigned kFlushGlobalAccess = 1U << 8;
constexpr unsigned kFlushPersistentAccess = 1U << 9;
constexpr uint8_t kGlobalVisibility = 1;
constexpr uint8_t kPersistence = 2;
constexpr uint8_t kRange = 0;
constexpr uint8_t kWholeRegion = 1;
constexpr int kFlushCompletion = 8;

struct NewerQp {
  ibv_qp_ex base;
  void (*wr_flush)(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, size_t length, uint8_t type,
                   uint8_t level);
};

class ExtendedQp : public PairTest {
 protected:
  ExtendedQp() : PairTest({.cap = {8, 8, 4, 4, 64}, .send_ops = kAllSendOps | kWithFlush}) {
    a.memory.write(0, pattern(kPage));
    qp->wr_flags = IBV_SEND_SIGNALED;
  }

  int post(const std::function<void()>& build) const {
    ibv_wr_start(qp);
    build();
    return ibv_wr_complete(qp);
  }
  ibv_wc run(const std::function<void()>& build, const Here& where = Here::current()) const {
    must(post(build), where);
    return await_completion(a.send_cq, where);
  }
  void set_sge(size_t offset, uint32_t length) const {
    ibv_wr_set_sge(qp, a.memory.mr->lkey, a.memory.address(offset), length);
  }
  void write(uint64_t id) const {
    qp->wr_id = id;
    ibv_wr_rdma_write(qp, rkey, b.memory.address());
    set_sge(0, 8);
  }

  ibv_qp_ex* qp = ibv_qp_to_qp_ex(a.qp);
  uint32_t rkey = b.memory.mr->rkey;
};

TEST_F(ExtendedQp, IsOnlyForQpsCreatedAsSuch) {
  EXPECT_EQ(ibv_qp_to_qp_ex(Endpoint(device).qp), nullptr);
}

TEST_F(ExtendedQp, CannotAskForWhatItsTransportLacks) {
  const auto create = [&](ibv_qp_type type, uint64_t operations) {
    ibv_qp_init_attr_ex initial{.send_cq = a.send_cq,
                                .recv_cq = a.send_cq,
                                .qp_type = type,
                                .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                .pd = pd,
                                .send_ops_flags = operations};
    return refusal(ibv_create_qp_ex(context, &initial));
  };
  EXPECT_EQ(create(IBV_QPT_UD, IBV_QP_EX_WITH_RDMA_WRITE), EOPNOTSUPP);
  EXPECT_EQ(create(IBV_QPT_UD, IBV_QP_EX_WITH_TSO), EOPNOTSUPP);
  EXPECT_EQ(create(IBV_QPT_UC, IBV_QP_EX_WITH_RDMA_READ), EOPNOTSUPP);
  EXPECT_EQ(create(IBV_QPT_RC, uint64_t{1} << 40), EOPNOTSUPP);
}

TEST_F(ExtendedQp, PostsABatchOfEveryTransfer) {
  post_receive(b.qp, b.memory.sge(0, 8));
  post_receive(b.qp, b.memory.sge(8, 8));
  must(try_receive(b.qp, {}));
  must(post([&] {
    ibv_wr_send(qp);
    set_sge(0, 8);
    ibv_wr_send_imm(qp, 1);
    set_sge(8, 8);
    ibv_wr_rdma_write(qp, rkey, b.memory.address(16));
    set_sge(16, 8);
    ibv_wr_rdma_write_imm(qp, rkey, b.memory.address(24), 2);
    set_sge(24, 8);
    ibv_wr_rdma_read(qp, rkey, b.memory.address());
    set_sge(kPage, 32);
    ibv_wr_atomic_fetch_add(qp, rkey, b.memory.address(32), 5);
    set_sge(2 * kPage, 8);
    ibv_wr_atomic_cmp_swp(qp, rkey, b.memory.address(32), 5, 6);
    set_sge(2 * kPage, 8);
  }));
  for (const ibv_wc_opcode opcode : {IBV_WC_SEND, IBV_WC_SEND, IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE,
                                     IBV_WC_RDMA_READ, IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP}) {
    EXPECT_EQ(await_success(a.send_cq).opcode, opcode);
  }
  EXPECT_EQ(await_success(b.receive_cq).wc_flags, 0);
  EXPECT_EQ(await_success(b.receive_cq).imm_data, 1);
  EXPECT_EQ(await_success(b.receive_cq).imm_data, 2);
  EXPECT_EQ(a.memory.read(kPage, 32), pattern(32));
  EXPECT_EQ(a.memory.word(2 * kPage), 5);
  EXPECT_EQ(b.memory.word(32), 6);
}

TEST_F(ExtendedQp, TakesIdAndFlagsWhenARequestBegins) {
  must(post([&] {
    qp->wr_flags = 0;
    write(1);
    qp->wr_flags = IBV_SEND_SIGNALED;
    write(2);
    qp->wr_id = 3;
    qp->wr_flags = 0;
  }));
  Work(IBV_WR_RDMA_WRITE).id(4).post(a.qp);
  EXPECT_TRUE(completes(a.send_cq, 2));
  EXPECT_TRUE(completes(a.send_cq, 4));
}

TEST_F(ExtendedQp, CopiesInlineDataAndListsInTheSetter) {
  must(post([&] {
    Bytes source = pattern(20);
    const std::array<ibv_data_buf, 2> pieces = {{{source.data(), 3}, {&source[3], 7}}};
    ibv_wr_rdma_write(qp, rkey, b.memory.address());
    ibv_wr_set_inline_data_list(qp, pieces.size(), pieces.data());
    ibv_wr_rdma_write(qp, rkey, b.memory.address(10));
    ibv_wr_set_inline_data(qp, &source[10], 10);
    source.assign(source.size(), 0);
    ibv_sge list = a.memory.sge(20, 10);
    ibv_wr_rdma_write(qp, rkey, b.memory.address(20));
    ibv_wr_set_sge_list(qp, 1, &list);
    list = {};
  }));
  for (int i = 0; i < 3; ++i) await_success(a.send_cq);
  EXPECT_WRITTEN(b.memory.read(0, 30), pattern(30));
}

TEST_F(ExtendedQp, AbortDiscardsTheBatch) {
  ibv_wr_start(qp);
  write(1);
  write(2);
  ibv_wr_abort(qp);
  EXPECT_EQ(post([] {}), 0);
  EXPECT_TRUE(stays_empty(a.send_cq));
  EXPECT_TRUE(is_untouched(b.memory));
  EXPECT_EQ(run([&] { write(3); }).wr_id, 3);
}

TEST_F(ExtendedQp, OneMistakeDiscardsTheBatch) {
  const std::vector list(a.granted.max_send_sge + 1, a.memory.sge(0, 1));
  const auto post_after_a_good_one = [&](const std::function<void()>& set_data) {
    return post([&] {
      write(1);
      ibv_wr_rdma_write(qp, rkey, b.memory.address());
      set_data();
    });
  };
  EXPECT_EQ(post_after_a_good_one([&] { ibv_wr_set_sge_list(qp, list.size(), list.data()); }),
            EINVAL);
  EXPECT_NE(post_after_a_good_one([&] {
              ibv_wr_set_inline_data(qp, a.memory.data(), a.granted.max_inline_data + 1);
            }),
            0);
  EXPECT_EQ(post([&] {
              for (uint32_t id = 0; id <= a.granted.max_send_wr; ++id) write(id);
            }),
            ENOMEM);
  EXPECT_TRUE(stays_empty(a.send_cq));
  EXPECT_TRUE(is_untouched(b.memory));
  EXPECT_EQ(run([&] { write(3); }).wr_id, 3);
  must(try_move(a.qp, IBV_QPS_RESET));
  EXPECT_EQ(post([&] { write(4); }), EINVAL);
}

TEST_F(ExtendedQp, MisusedBuildersAndSettersFailTheBatch) {
  const auto ah = device.create_ah(device.address());
  const std::vector<std::function<void()>> mistakes = {
      [&] { set_sge(0, 8); },
      [&] { ibv_wr_set_inline_data(qp, a.memory.data(), 8); },
      [&] { ibv_wr_send(qp), ibv_wr_set_sge_list(qp, 1, nullptr); },
      [&] { ibv_wr_send(qp), ibv_wr_set_inline_data(qp, nullptr, 8); },
      [&] { ibv_wr_send(qp), ibv_wr_set_inline_data_list(qp, 1, nullptr); },
      [&] { ibv_wr_send(qp), ibv_wr_set_ud_addr(qp, ah, 2, kQKey); },
      [&] { ibv_wr_send(qp), ibv_wr_set_xrc_srqn(qp, 2); },
      [&] { ibv_wr_rdma_read(qp, rkey, 0), ibv_wr_set_inline_data(qp, a.memory.data(), 8); },
      [&] { ibv_wr_atomic_write(qp, rkey, b.memory.address(), nullptr); },
      [&] { ibv_wr_bind_mw(qp, nullptr, 0, nullptr); },
  };
  for (size_t i = 0; i < mistakes.size(); ++i) EXPECT_EQ(post(mistakes[i]), EINVAL) << i;
  EXPECT_EQ(run([&] { write(3); }).wr_id, 3);
}

TEST_F(ExtendedQp, BindsAndInvalidatesWindows) {
  const auto ours = own(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
  const ibv_mw_bind_info info = {a.memory.mr, a.memory.address(), 8, kRemoteAccess};
  const uint32_t key = ibv_inc_rkey(ours->rkey);
  EXPECT_EQ(run([&] { ibv_wr_bind_mw(qp, ours, key, &info); }).opcode, IBV_WC_BIND_MW);
  EXPECT_EQ(b.run(Work::read(b.memory.sge(0, 8), {a.memory.address(), key})), IBV_WC_SUCCESS);
  EXPECT_EQ(run([&] { ibv_wr_local_inv(qp, key); }).opcode, IBV_WC_LOCAL_INV);

  const uint32_t theirs = ibv_inc_rkey(key);
  EXPECT_EQ(b.run(Work::bind(ours, theirs, info)), IBV_WC_SUCCESS);
  post_receive(b.qp, b.memory.sge(0, 8));
  must(post([&] {
    ibv_wr_send_inv(qp, theirs);
    set_sge(0, 8);
  }));
  EXPECT_EQ(await_success(b.receive_cq).invalidated_rkey, theirs);
}

TEST_F(ExtendedQp, AddressesDatagramsBeforeOrAfterTheirData) {
  const Pair ud(device, {.type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_SEND});
  const auto ah = device.create_ah(device.address());
  qp = ibv_qp_to_qp_ex(ud.a.qp);
  post_receive(ud.b.qp, b.memory.sge(0, 64), 1);
  post_receive(ud.b.qp, b.memory.sge(0, 64), 2);
  must(post([&] {
    ibv_wr_send(qp);
    ibv_wr_set_ud_addr(qp, ah, ud.b.qp->qp_num, kQKey);
    set_sge(0, 8);
    ibv_wr_send(qp);
    set_sge(0, 8);
    ibv_wr_set_ud_addr(qp, ah, ud.b.qp->qp_num, kQKey);
  }));
  EXPECT_TRUE(completes(ud.b.receive_cq, 1));
  EXPECT_TRUE(completes(ud.b.receive_cq, 2));
  EXPECT_EQ(post([&] {
              ibv_wr_send(qp);
              set_sge(0, 8);
            }),
            EINVAL);
}

TEST_F(ExtendedQp, AnAtomicWriteStoresEightAlignedBytes) {
  const Region target(pd, kPage, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  const auto store = [&](size_t offset) {
    return run([&] {
      uint64_t value = 0x1122'3344'5566'7788;
      ibv_wr_atomic_write(qp, target.mr->rkey, target.address(offset), &value);
      value = 0;
    });
  };
  const ibv_wc completion = store(8);
  EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
  EXPECT_EQ(completion.opcode, IBV_WC_ATOMIC_WRITE);
  EXPECT_EQ(store(4).status, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(raises(IBV_EVENT_QP_REQ_ERR, b.qp));
  EXPECT_EQ(target.word(8), 0x1122'3344'5566'7788);
}

class Flush : public ExtendedQp {
 protected:
  void build(Remote start, size_t length, uint8_t level, uint8_t type = kGlobalVisibility) const {
    reinterpret_cast<NewerQp*>(qp)->wr_flush(qp, start.rkey, start.address, length, type, level);
  }
  void allow_flushes() const {
    pair.reconnect([](ibv_qp_attr& set) { set.qp_access_flags |= kFlushGlobalAccess; });
  }
  ibv_wc flush(Remote start, size_t length, uint8_t level, uint8_t type = kGlobalVisibility) const {
    allow_flushes();
    return run([&] { build(start, length, level, type); });
  }

  Region target{pd, kPage, kFullAccess | kFlushGlobalAccess};
};

TEST_F(Flush, CoversARangeOrARegion) {
  for (const ibv_wc& completion :
       {flush(target.remote(8), 8, kRange), flush(target.remote(), 0, kWholeRegion)}) {
    EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
    EXPECT_EQ(completion.opcode, kFlushCompletion);
  }
}

TEST_F(Flush, ChecksBoundsAndAccess) {
  EXPECT_EQ(flush(target.remote(8), kPage, kRange).status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(raises(IBV_EVENT_QP_ACCESS_ERR, b.qp));
  EXPECT_EQ(flush(b.memory.remote(), 8, kRange).status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(raises(IBV_EVENT_QP_ACCESS_ERR, b.qp));
}

TEST_F(Flush, NeedsItsRightOnTheQpToo) {
  EXPECT_EQ(run([&] { build(target.remote(), 8, kRange); }).status, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(raises(IBV_EVENT_QP_REQ_ERR, b.qp));
}

TEST_F(Flush, NeedsAKnownTypeAndLevel) {
  EXPECT_EQ(post([&] { build(target.remote(), 8, kRange, 0); }), EINVAL);
  EXPECT_EQ(post([&] { build(target.remote(), 8, kRange, 4); }), EINVAL);
  EXPECT_EQ(post([&] { build(target.remote(), 8, 2); }), EINVAL);
}

TEST_F(Flush, ComesBetweenAWaitingWriteAndItsCommitMark) {
  allow_flushes();
  const uint64_t mark = 1;
  must(post([&] {
    ibv_wr_rdma_write_imm(qp, target.mr->rkey, target.address(8), kImmediate);
    set_sge(0, 100);
    build(target.remote(8), 100, kRange);
    ibv_wr_atomic_write(qp, target.mr->rkey, target.address(), &mark);
  }));
  EXPECT_TRUE(stays_empty(a.send_cq));
  EXPECT_TRUE(is_untouched(target));
  must(try_receive(b.qp, {}));
  ASSERT_TRUE(eventually([&] { return std::atomic_ref(target.word()).load() == mark; }));
  EXPECT_EQ(target.read(8, 100), pattern(100));
  for (const int opcode : {int{IBV_WC_RDMA_WRITE}, kFlushCompletion, int{IBV_WC_ATOMIC_WRITE}}) {
    EXPECT_EQ(await_success(a.send_cq).opcode, opcode);
  }
}

TEST_F(Flush, IsAdvertisedWithAtomicWriteAndWithoutPersistence) {
  constexpr int kFirstBit = 38;  // Global flush, persistent flush, atomic write.
  EXPECT_EQ(extended.device_cap_flags_ex >> kFirstBit & 0b111, 0b101);
}

TEST_F(Flush, CannotPromisePersistence) {
  EXPECT_EQ(flush(target.remote(), 8, kRange, kPersistence).status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(raises(IBV_EVENT_QP_ACCESS_ERR, b.qp));
  EXPECT_EQ(refusal(ibv_reg_mr(pd, target.data(), kPage, kFullAccess | kFlushPersistentAccess)),
            EOPNOTSUPP);
}

}  // namespace
}  // namespace verbatim::test
