// Lies beneath the preloaded library, where registration caches such as UCX's put their hooks.
// Its constructor runs before that library's.

#include <dlfcn.h>
#include <pthread.h>

#include <cstddef>

#pragma GCC visibility push(default)
extern "C" {

int (*advice_hook)(void*, size_t, int) = nullptr;

int madvise(void* address, size_t length, int advice) {
  static const auto stock = reinterpret_cast<decltype(advice_hook)>(dlsym(RTLD_NEXT, "madvise"));
  return (advice_hook != nullptr ? advice_hook : stock)(address, length, advice);
}

/// Called before a fork, and after it on each side.
void (*early_fork_hook)(bool before) = nullptr;
}
#pragma GCC visibility pop

namespace {

template <bool kBefore>
void call_fork_hook() {
  if (early_fork_hook != nullptr) early_fork_hook(kBefore);
}

[[gnu::constructor]] void follow_forks() {
  pthread_atfork(call_fork_hook<true>, call_fork_hook<false>, call_fork_hook<false>);
}

}  // namespace
