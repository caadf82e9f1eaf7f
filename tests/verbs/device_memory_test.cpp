#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class DeviceMemory : public PairTest {
 protected:
  static constexpr unsigned kAccess = kFullAccess | IBV_ACCESS_ZERO_BASED;
  static constexpr size_t kLength = 256;

  ibv_dm* allocate(size_t length) const {
    ibv_alloc_dm_attr attributes{.length = length, .log_align_req = 3};
    return ibv_alloc_dm(context, &attributes);
  }
  Bytes contents(size_t offset, size_t length) const {
    Bytes bytes(length);
    must(ibv_memcpy_from_dm(bytes.data(), memory, offset, length));
    return bytes;
  }

  Owned<ibv_dm> memory = own(allocate(kLength));
};

TEST_F(DeviceMemory, KeepsWhatIsCopiedIntoIt) {
  must(ibv_memcpy_to_dm(memory, 16, pattern(64).data(), 64));
  EXPECT_EQ(contents(16, 64), pattern(64));
}

TEST_F(DeviceMemory, RefusesCopiesOutsideIt) {
  // ConnectX gives EFAULT here.
  EXPECT_EQ(ibv_memcpy_to_dm(memory, kLength - 4, a.memory.data(), 8), EFAULT);
  EXPECT_EQ(ibv_memcpy_from_dm(a.memory.data(), memory, kLength, 4), EFAULT);
  EXPECT_EQ(ibv_memcpy_from_dm(a.memory.data(), memory, -4UL, 8), EFAULT);
  EXPECT_EQ(ibv_memcpy_from_dm(nullptr, memory, 0, 8), EINVAL);
  EXPECT_EQ(ibv_memcpy_to_dm(memory, 0, nullptr, 8), EINVAL);
}

TEST_F(DeviceMemory, RefusesCopiesOfPartWords) {
  EXPECT_EQ(ibv_memcpy_to_dm(memory, 2, a.memory.data(), 4), EINVAL);
  EXPECT_EQ(ibv_memcpy_from_dm(a.memory.data(), memory, 4, 3), EINVAL);
}

TEST_F(DeviceMemory, IsAddressedByOffsetInItsRegion) {
  const auto mr = own(ibv_reg_dm_mr(pd, memory, 64, 128, kAccess));
  a.memory.write(0, pattern(32));
  EXPECT_EQ(a.run(Work::write(a.memory.sge(0, 32), {8, mr->rkey})), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(contents(64 + 8, 32), pattern(32));
  EXPECT_EQ(a.run(Work::write({8, 32, mr->lkey}, b.memory.remote())), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(b.memory.read(0, 32), pattern(32));
  EXPECT_TRUE(is_denied(pair, Work::write(a.memory.sge(0, 8), {121, mr->rkey})));
}

TEST_F(DeviceMemory, TakesAtomics) {
  uint64_t word = 40;
  must(ibv_memcpy_to_dm(memory, 8, &word, sizeof word));
  const auto mr = own(ibv_reg_dm_mr(pd, memory, 0, kLength, kAccess));
  EXPECT_EQ(a.run(Work::fetch_add(a.memory.sge(0, 8), {8, mr->rkey}, 2)), IBV_WC_SUCCESS);
  must(ibv_memcpy_from_dm(&word, memory, 8, sizeof word));
  EXPECT_EQ(a.memory.word(), 40);
  EXPECT_EQ(word, 42);
}

TEST_F(DeviceMemory, ChecksRegistrations) {
  EXPECT_EQ(refusal(ibv_reg_dm_mr(pd, memory, 0, kLength, kFullAccess)), EINVAL);
  EXPECT_EQ(refusal(ibv_reg_dm_mr(pd, memory, 1, kLength, kAccess)), EINVAL);
  EXPECT_EQ(refusal(ibv_reg_dm_mr(pd, memory, -8UL, 16, kAccess)), EINVAL);
  const auto mr = own(ibv_reg_dm_mr(pd, memory, 0, kLength, kAccess));
  EXPECT_EQ(ibv_free_dm(memory), EBUSY);
}

TEST_F(DeviceMemory, RunsOutAtTheAdvertisedSize) {
  EXPECT_EQ(refusal(allocate(0)), EINVAL);
  EXPECT_EQ(refusal(allocate(extended.max_dm_size + 1)), EINVAL);
  EXPECT_EQ(refusal(allocate(extended.max_dm_size)), ENOMEM);
  memory.reset();
  memory = own(allocate(extended.max_dm_size));
  EXPECT_EQ(refusal(allocate(8)), ENOMEM);
}

}  // namespace
}  // namespace verbatim::test
