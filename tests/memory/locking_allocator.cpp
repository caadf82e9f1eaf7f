// Like jemalloc, it registers fork handlers in its first call, and those hold its lock. With
// REGISTER_LATE set, it waits for its constructor, which runs after the library's.

#include <pthread.h>

#include <atomic>
#include <cstdlib>

extern "C" void* __libc_malloc(size_t bytes);  // NOLINT(*-reserved-identifier)
extern "C" void __libc_free(void* block);      // NOLINT(*-reserved-identifier)

namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
std::atomic<bool> started;

void lock() { pthread_mutex_lock(&mutex); }
void unlock() { pthread_mutex_unlock(&mutex); }

[[gnu::constructor]] void start() {
  if (!started.exchange(true)) pthread_atfork(lock, unlock, unlock);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void* malloc(size_t bytes) {
  if (!started && std::getenv("REGISTER_LATE") == nullptr) start();
  lock();
  void* block = __libc_malloc(bytes);
  unlock();
  return block;
}

extern "C" [[gnu::visibility("default")]] void free(void* block) {
  lock();
  __libc_free(block);
  unlock();
}
