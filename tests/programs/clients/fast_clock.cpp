// Preloaded, this makes gettimeofday() and sleep() a hundred times as fast. perftest spins for
// 0.2 s before each line that it prints, and sleeps: nearly all the time that its tests would take.

#include <sys/time.h>
#include <unistd.h>

#include <chrono>

extern "C" [[gnu::visibility("default")]] int fast_time(timeval* time) asm("gettimeofday");
extern "C" [[gnu::visibility("default")]] unsigned fast_sleep(unsigned seconds) asm("sleep");

int fast_time(timeval* time) {
  const auto elapsed = std::chrono::steady_clock::now().time_since_epoch();
  const auto microseconds = elapsed / std::chrono::nanoseconds(10);
  *time = {microseconds / 1'000'000, microseconds % 1'000'000};
  return 0;
}

unsigned fast_sleep(unsigned seconds) {
  usleep(seconds * 10'000);
  return 0;
}
