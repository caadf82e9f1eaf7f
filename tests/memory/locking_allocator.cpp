// Like jemalloc, it registers fork handlers in its first call, and those hold its lock.

#include <pthread.h>

#include <atomic>
#include <cstddef>

extern "C" void* __libc_malloc(size_t bytes);  // NOLINT(*-reserved-identifier)

namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
std::atomic<bool> started;

void lock() { pthread_mutex_lock(&mutex); }
void unlock() { pthread_mutex_unlock(&mutex); }

}  // namespace

extern "C" [[gnu::visibility("default")]] void* malloc(size_t bytes) {
  if (!started.exchange(true)) pthread_atfork(lock, unlock, unlock);
  lock();
  void* block = __libc_malloc(bytes);
  unlock();
  return block;
}
