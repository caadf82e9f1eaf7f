#include <random>

#include "support/rounds.h"
#include "verbs/extended_post.h"
#include "verbs/lockstep.h"

/// Random sequences of verbs, valid and invalid, on the device and on the reference model.
namespace verbatim::test {
namespace {

class RandomProgram : public Lockstep {
 public:
  RandomProgram(const Device& device, uint32_t seed) : Lockstep(device), random_(seed) {
    for (size_t slot = 0; slot < regions.size(); ++slot) add_region(slot);
  }

  void step() {
    const size_t index = below(kQps);
    const uint32_t choice = below(100);
    if (choice < 3) {
      change_region(below(regions.size()));
    } else if (choice < 4) {
      log() << "replace QP " << index;
      create_qp(index);
    } else if (choice < 5) {
      set_srq_limit();
    } else if (choice < 8) {
      modify(index, static_cast<ibv_qp_state>(below(IBV_QPS_ERR + 1)));
    } else if (choice < 80 && model.qps[index].state != IBV_QPS_RTS) {
      modify(index, step_towards_rts(model.qps[index].state));
    } else if (one_in(3)) {
      post_receive(index);
    } else {
      post_send(index);
    }
    compare();
  }

 private:
  static constexpr uint32_t kLongest = 300;

  uint32_t below(uint64_t end) { return random_() % end; }
  bool one_in(uint32_t count) { return below(count) == 0; }
  unsigned usually(unsigned flags) { return one_in(8) ? flags & random_() : flags; }

  static ibv_qp_state step_towards_rts(ibv_qp_state state) {
    if (state == IBV_QPS_ERR) return IBV_QPS_RESET;
    return state < IBV_QPS_RTS ? static_cast<ibv_qp_state>(state + 1) : IBV_QPS_RTS;
  }

  /// Even slots serve their whole slice. Odd ones have one flaw: range, access or domain.
  void add_region(size_t slot) {
    const size_t index = slot / 2;
    const uint32_t flaw = slot % 2 == 0 ? 0 : 1 + below(3);
    const uint64_t start = slice(index) + (flaw == 1 ? below(kSlice / 2) : 0);
    const uint64_t length = flaw == 1 ? 1 + below(kSlice / 2) : kSlice;
    const unsigned access = (kFullAccess | IBV_ACCESS_MW_BIND) & (flaw == 2 ? random_() : ~0U);
    ibv_pd* pd = (domain_of(index) == device.pd) == (flaw == 3) ? other_pd : device.pd;
    log() << "register region " << slot << " with access " << access;
    regions[slot].reset(ibv_reg_mr(pd, reinterpret_cast<void*>(start), length, access));
    expect_result(regions[slot] ? 0 : errno, reference::Model::check_access(access));
    if (const ibv_mr* mr = regions[slot]) {
      model.regions.push_back({{pd, start, length, access}, mr->lkey, mr->rkey});
    }
  }

  void change_region(size_t slot) {
    ibv_mr* mr = regions[slot];
    if (mr == nullptr) return add_region(slot);
    if (one_in(2)) {
      const auto access = static_cast<int>(usually(kFullAccess | IBV_ACCESS_MW_BIND));
      log() << "give region " << slot << " access " << access;
      const int result = ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, access);
      const int error = result == 0 ? 0 : errno;
      return expect_result(error, model.change_access(mr->rkey, access));
    }
    log() << "deregister region " << slot;
    const ibv_mr before = *mr;
    const int result = ibv_dereg_mr(mr);
    if (result == 0) std::ignore = regions[slot].release();
    expect_result(result, model.deregister(before.rkey));
    if (result != 0) return;
    stale_ = before;
    compare();
    if (slot % 2 == 0) add_region(slot);
  }

  /// Nearly always one that covers the slice.
  const ibv_mr& region_for(size_t index) {
    const size_t slot = one_in(100) ? below(regions.size()) : 2 * index + (one_in(20) ? 1 : 0);
    return regions[slot] == nullptr || one_in(200) ? stale_ : *regions[slot];
  }

  /// Entries that do not overlap, since the specification gives that no meaning.
  std::vector<ibv_sge> list_in(size_t index, uint32_t length) {
    const uint32_t count = one_in(50) ? 3 : 1 + below(2);
    std::vector<ibv_sge> sges;
    uint64_t address = slice(index) + below(kSlice / 4);
    for (uint32_t left = count; left > 0; --left) {
      const uint32_t part = left == 1 ? length : below(length + 1);
      const ibv_mr& mr = region_for(index);
      sges.push_back({address, part, one_in(300) ? mr.rkey : mr.lkey});
      address += part + below(8);
      length -= part;
    }
    return sges;
  }

  Remote place_in(size_t index) {
    const reference::Window& window = model.windows[index];
    if (one_in(window.region ? 3 : 60)) {
      const bool inside = window.start - slice(index) < kSlice;
      return {inside ? window.start : slice(index), window.rkey};
    }
    const ibv_mr& mr = region_for(index);
    const uint32_t offset = one_in(60) ? kSlice - below(16) : below(kSlice - kLongest) & ~7U;
    return {slice(index) + offset, one_in(100) ? mr.lkey : mr.rkey};
  }

  void modify(size_t index, ibv_qp_state to) {
    reference::Qp& qp = model.qps[index];
    const reference::Qp& partner = model.qps[index ^ 1];
    const auto agreed = [&](ibv_qp_state since, uint32_t psn) {
      return partner.state >= since && !one_in(40) ? psn : 0xff'ffff - below(4);
    };
    ibv_qp_attr given = attributes_for(device, {device.address(), partner.number});
    given.qp_state = to;
    given.path_mtu = IBV_MTU_256;
    given.qkey = kQKey + (one_in(20) ? 1 : 0);
    given.qp_access_flags = usually(kRemoteAccess);
    given.rq_psn = agreed(IBV_QPS_RTS, partner.attributes.sq_psn);
    given.sq_psn = agreed(IBV_QPS_RTR, partner.attributes.rq_psn);
    given.timeout = one_in(4) ? 0 : 1;
    given.retry_cnt = 0;
    given.rnr_retry = one_in(4) ? 0 : 7;
    given.en_sqd_async_notify = 1;

    int mask = to == qp.state + 1 && to <= IBV_QPS_RTS ? required_mask(qp.type, to) : IBV_QP_STATE;
    if (one_in(8)) mask ^= qp.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    if (one_in(to == IBV_QPS_SQD ? 2 : 50)) mask |= IBV_QP_EN_SQD_ASYNC_NOTIFY;
    log() << "move QP " << index << " from state " << qp.state << " to " << to << " with mask "
          << mask;
    expect_result(ibv_modify_qp(qps[index], &given, mask), model.modify(qp, given, mask));
  }

  void set_srq_limit() {
    ibv_srq_attr given{.srq_limit = below(reference::kSizes.max_recv_wr + 2)};
    log() << "set the SRQ's limit to " << given.srq_limit;
    const bool fits = given.srq_limit <= reference::kSizes.max_recv_wr;
    expect_result(ibv_modify_srq(srq, &given, IBV_SRQ_LIMIT), fits ? 0 : EINVAL);
    if (fits) model.srq_limit = given.srq_limit;
  }

  void post_receive(size_t index) {
    const bool shared = model.qps[index].uses_srq && !one_in(20);
    const uint32_t length = one_in(20) ? below(kLongest) : kLongest + kGrhBytes;
    const reference::Receive receive = {++last_id_, list_in(shared ? kQps : index, length)};
    log() << "post receive " << receive.id << (shared ? " to the SRQ of QP " : " to QP ") << index;
    if (shared) {
      expect_result(try_receive(srq, receive.sges, receive.id), model.post_shared_receive(receive));
    } else {
      expect_result(try_receive(qps[index], receive.sges, receive.id),
                    model.post_receive(model.qps[index], receive));
    }
  }

  Work window_work(size_t index) {
    const size_t chosen = one_in(20) ? below(kQps) : index;
    const reference::Window& window = model.windows[chosen];
    const ibv_mr& region = region_for(index);
    if (window.region.has_value() != one_in(10) || &region == &stale_) {
      return Work::invalidate(one_in(20) ? region.rkey : window.rkey);
    }
    return Work::bind(windows[chosen], ibv_inc_rkey(window.rkey),
                      {const_cast<ibv_mr*>(&region), slice(index) + 8 * uint64_t{below(64)},
                       1 + below(kSlice / 2), usually(kRemoteAccess)});
  }

  Work atomic_work(size_t index) {
    const Remote word = place_in(index ^ 1) + (one_in(30) ? 4 : 0);
    uint64_t present = 0;
    std::memcpy(&present, reinterpret_cast<const void*>(word.address), sizeof present);
    if (one_in(3)) return atomic_write(word, random_());
    Work work = one_in(2) ? Work::fetch_add({}, word, random_())
                          : Work::compare_swap({}, word, present + below(2), random_());
    work.sges = list_in(index, one_in(30) ? 4 : 8);
    return work;
  }

  Work transfer_work(size_t index, ibv_wr_opcode opcode) {
    const uint32_t length = one_in(10) ? 0 : below(one_in(2) ? 70 : kLongest);
    Work work(opcode, list_in(index, length), place_in(index ^ 1));
    work.wr.imm_data = random_();
    // The two interfaces differ on how many pieces inline data may have.
    if (opcode != IBV_WR_RDMA_READ && work.sges.size() < 3 && one_in(length < 70 ? 2 : 20)) {
      work.with(IBV_SEND_INLINE);
    }
    const reference::Window& theirs = model.windows[index ^ 1];
    if (opcode == IBV_WR_SEND && one_in(theirs.region ? 4 : 40)) work.invalidating(theirs.rkey);
    return work;
  }

  Work any_work(size_t index) {
    const ibv_qp_type type = model.qps[index].type;
    const uint32_t choice = below(type == IBV_QPT_RC || one_in(30) ? 8
                                  : type == IBV_QPT_UC             ? 5
                                                                   : 2);
    constexpr std::array kTransfers = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                                       IBV_WR_RDMA_WRITE_WITH_IMM};
    if (choice < kTransfers.size()) return transfer_work(index, kTransfers[choice]);
    if (choice == 4) return window_work(index);
    return choice == 5 ? transfer_work(index, IBV_WR_RDMA_READ) : atomic_work(index);
  }

  void post_send(size_t index) {
    // The model lets nothing pass a Read.
    const bool fenced = one_in(8) || is_hostile();
    Work work = any_work(index).id(++last_id_).with(fenced ? IBV_SEND_FENCE : 0);
    const ibv_wr_opcode opcode = work.wr.opcode;
    // Only a completion shows that a request which sends no packet has been done.
    if (opcode != IBV_WR_BIND_MW && opcode != IBV_WR_LOCAL_INV && !one_in(3)) work.unsignaled();
    if (model.qps[index].type == IBV_QPT_UD) {
      work.to(ah, model.qps[one_in(20) ? below(index) : index ^ 1].number);
    }
    reference::Model after = model;
    const int expected = after.post_send(after.qps[index], work);
    // Two waiting queues would race each other, and the model has no opinion on who wins.
    const auto waits = [](const reference::Qp& qp) { return !qp.waiting.empty(); };
    if (std::count_if(after.qps.begin(), after.qps.end(), waits) > 1) return;

    model = std::move(after);
    const bool extended = opcode == IBV_WR_ATOMIC_WRITE || one_in(2);
    log() << "post request " << last_id_ << " with opcode " << opcode << " and flags "
          << work.wr.send_flags << " to QP " << index << (extended ? ", extended" : "");
    expect_result(extended ? try_post_extended(qps[index], work) : work.try_post(qps[index]),
                  expected);
  }

  std::mt19937_64 random_;
  uint64_t last_id_ = 0;
  ibv_mr stale_{};
};

using RandomVerbs = DeviceTest;

/// `--gtest_random_seed=N` gives other programs.
TEST_F(RandomVerbs, DoWhatTheModelDoes) {
  constexpr int kSteps = 4000;
  std::map<std::string, int> seen;
  const int first = GTEST_FLAG_GET(random_seed);
  for (int seed = first; seed < first + rounds(5, 500); ++seed) {
    RandomProgram program(device, seed);
    for (int step = 0; step < kSteps; ++step) {
      ASSERT_NO_THROW(program.step()) << "at step " << step << " of seed " << seed;
    }
    for (const auto& [name, count] : program.seen) seen[name] += count;
  }
  // Nine error statuses, twelve kinds of success, six events and four results of verbs.
  EXPECT_EQ(seen.size(), 9 + 12 + 6 + 4) << testing::PrintToString(seen);
}

}  // namespace
}  // namespace verbatim::test
