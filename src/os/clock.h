#pragma once

#include <chrono>
#include <ctime>

namespace verbatim::os {

/// CLOCK_MONOTONIC, so a time means the same in every process of a fabric.
using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Time = Clock::time_point;

inline constexpr Time kNever = Time::max();

inline timespec to_timespec(Duration duration) {
  constexpr std::chrono::seconds kSecond{1};
  return {duration / kSecond, (duration % kSecond).count()};
}

}  // namespace verbatim::os
