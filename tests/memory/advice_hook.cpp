// Lies beneath the preloaded library, where registration caches such as UCX's put their hooks.

#include <dlfcn.h>

#include <cstddef>

#pragma GCC visibility push(default)
extern "C" {

int (*advice_hook)(void*, size_t, int) = nullptr;

int madvise(void* address, size_t length, int advice) {
  static const auto stock = reinterpret_cast<decltype(advice_hook)>(dlsym(RTLD_NEXT, "madvise"));
  return (advice_hook != nullptr ? advice_hook : stock)(address, length, advice);
}
}
#pragma GCC visibility pop
