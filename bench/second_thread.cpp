// Preloaded, this gives a program a second thread, which makes moving its pages harder.

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

namespace {

[[noreturn]] void* sleep_forever(void* /*unused*/) {
  for (;;) pause();
}

[[gnu::constructor]] void start_thread() {
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, sleep_forever, nullptr) != 0) std::abort();
}

}  // namespace
