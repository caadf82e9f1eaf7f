#include "ib/timers.h"

#include <gtest/gtest.h>

#include <array>

namespace verbatim::timers_test {

TEST(Timers, RnrDelaysAreTheSpecificationsTable) {
  constexpr std::array kMicroseconds{655360, 10,    20,    30,     40,     60,     80,     120,
                                     160,    240,   320,   480,    640,    960,    1280,   1920,
                                     2560,   3840,  5120,  7680,   10240,  15360,  20480,  30720,
                                     40960,  61440, 81920, 122880, 163840, 245760, 327680, 491520};
  static_assert(kMicroseconds.size() == 32);
  for (size_t code = 0; code < kMicroseconds.size(); ++code) {
    EXPECT_EQ(rnr_delay(code).count(), kMicroseconds[code] * 1000) << "code " << code;
  }
}

TEST(Timers, AckTimeoutsRunFromMicrosecondsToHours) {
  EXPECT_EQ(ack_timeout(1).count(), 8'192);
  EXPECT_EQ(ack_timeout(14).count(), 67'108'864);
  EXPECT_EQ(ack_timeout(31).count(), 8'796'093'022'208);
}

}  // namespace verbatim::timers_test
