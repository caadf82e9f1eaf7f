#include <dlfcn.h>

#include "verbs/fixture.h"

/// Verbs that are newer than rdma-core 44, called as a program built with newer headers would.
namespace verbatim::test {
namespace {

template <class Result, class... Arguments>
Result call(const char* verb, Arguments... arguments) {
  void* function = dlsym(RTLD_DEFAULT, verb);
  if (function == nullptr) throw std::runtime_error(std::string(verb) + " is not exported");
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

/// ibv_mr_init_attr.
struct RegionAttributes {
  static constexpr uint64_t kIova = 1;
  static constexpr uint64_t kAddress = 2;
  static constexpr uint64_t kDescriptor = 4;

  size_t length;
  int access;
  uint64_t comp_mask;
  uint64_t iova;
  void* address;
};

class NewerVerbs : public PairTest {
 protected:
  NewerVerbs() { a.memory.word() = 42; }
};

TEST_F(NewerVerbs, RegisterByAttributes) {
  const Pages pages(kPage);
  const auto register_with = [&](uint64_t fields) {
    RegionAttributes attributes{kPage, kFullAccess, fields, 8 * kPage, pages.data()};
    return call<ibv_mr*>("ibv_reg_mr_ex", pd, &attributes);
  };
  const auto plain = own(register_with(RegionAttributes::kAddress));
  const auto moved = own(register_with(RegionAttributes::kAddress | RegionAttributes::kIova));
  EXPECT_EQ(a.run(Work::write(a.memory.sge(0, 8), remote_in(plain))), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(Work::write(a.memory.sge(0, 8), {8 * kPage + 8, moved->rkey})), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(pages.word(0) + pages.word(8), 2 * 42);
  EXPECT_EQ(refusal(register_with(0)), EINVAL);
  EXPECT_EQ(refusal(register_with(RegionAttributes::kDescriptor)), EOPNOTSUPP);
}

TEST_F(NewerVerbs, AllocateBuffersThatCanBeRegistered) {
  void* buffer = nullptr;
  EXPECT_EQ(call<void*>("ibv_alloc_buf", pd, size_t{0}, &buffer), nullptr);
  auto* word = call<uint64_t*>("ibv_alloc_buf", pd, sizeof(uint64_t), &buffer);
  ASSERT_NE(word, nullptr);
  auto mr = own(call<ibv_mr*>("ibv_reg_buf_mr", pd, buffer, word, sizeof *word, kFullAccess));
  EXPECT_EQ(a.run(Work::write(a.memory.sge(0, 8), remote_in(mr))), IBV_WC_SUCCESS);
  EXPECT_WRITTEN(*word, 42);
  mr.reset();
  call<void>("ibv_free_buf", buffer);
}

TEST_F(NewerVerbs, ReportThePortsSpeed) {
  uint64_t speed = 0;
  EXPECT_EQ(call<int>("ibv_query_port_speed", context, uint32_t{kPort}, &speed), 0);
  EXPECT_GT(speed, 0);
  EXPECT_EQ(call<int>("ibv_query_port_speed", context, 256U + kPort, &speed), EINVAL);
}

TEST_F(NewerVerbs, RefuseCountersAndDmaHandles) {
  for (const char* verb : {"ibv_create_comp_cntr", "ibv_alloc_dmah"}) {
    errno = 0;
    EXPECT_EQ(call<void*>(verb, context, nullptr), nullptr);
    EXPECT_EQ(errno, EOPNOTSUPP);
  }
}

}  // namespace
}  // namespace verbatim::test
