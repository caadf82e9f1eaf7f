// Built with AddressSanitizer. The second test has a bug for it to find.

#include "support/queue_pair.h"

namespace verbatim::test {
namespace {

void write_to_heap(size_t bytes_to_inspect_after) {
  const Device device;
  const Pair pair(device);
  Bytes heap(3 * kPage + 5);
  const auto region = own(ibv_reg_mr(device.pd, heap.data(), heap.size(), kFullAccess));
  pair.a.memory.write(0, pattern(heap.size()));
  ASSERT_EQ(pair.a.run(Work::write(pair.a.memory.sge(0, heap.size()), remote_in(region))),
            IBV_WC_SUCCESS);
  EXPECT_EQ(Bytes(heap.data(), heap.data() + heap.size() + bytes_to_inspect_after),
            pattern(heap.size()));
}

TEST(Sanitized, WritesToTheHeap) { write_to_heap(0); }
TEST(Sanitized, ReadsPastARegisteredBuffer) { write_to_heap(1); }

}  // namespace
}  // namespace verbatim::test
