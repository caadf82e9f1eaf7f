#pragma once

#include <chrono>
#include <cstdint>

namespace verbatim {

inline constexpr uint8_t kRetryForever = 7;  ///< As an RNR retry count.
inline constexpr uint8_t kNoAckTimeout = 0;

/// The local ACK timeout: 4.096 µs × 2^code.
constexpr std::chrono::nanoseconds ack_timeout(uint8_t code) {
  return std::chrono::nanoseconds(int64_t{4096} << code);
}

/// The wait that an RNR NAK asks for: 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 ms and so on.
/// Code 0 is the longest, 655.36 ms.
constexpr std::chrono::nanoseconds rnr_delay(uint8_t code) {
  const int step = code == 0 ? 32 : code;
  const int units = step == 1 ? 1 : (2 + step % 2) << (step / 2 - 1);
  return std::chrono::microseconds(10 * units);
}

}  // namespace verbatim
