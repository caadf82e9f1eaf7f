#include <sys/syscall.h>

#include "memory/sharing.h"

extern "C" int (*advice_hook)(void*, size_t, int);

namespace verbatim::test {
namespace {

TEST(AnotherLibrarysHook, MayDeregisterAndMakeTheSystemCall) {
  Peer::fork([](const Channel& /*test*/) {
    const Device device;
    const Region before(device.pd);
    const Region advised(device.pd);
    static Owned<ibv_mr> cached;
    cached = own(ibv_reg_mr(device.pd, advised.data(), kPage, kFullAccess));
    const Region after(device.pd);
    advised.word() = 1;
    ASSERT_TRUE(is_moved(advised.data()));
    advice_hook = [](void* address, size_t length, int advice) {
      cached = {};
      return static_cast<int>(syscall(SYS_madvise, address, length, advice));
    };
    must(madvise(advised.data(), kPage, MADV_DONTNEED));
    advice_hook = nullptr;
    EXPECT_EQ(cached.get(), nullptr);
    EXPECT_EQ(advised.word(), 0);
  });
}

}  // namespace
}  // namespace verbatim::test
