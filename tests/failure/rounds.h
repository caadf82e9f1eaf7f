#pragma once

#include <sys/mman.h>

#include <cstring>
#include <new>

#include "support/peer.h"
#include "support/rounds.h"

namespace verbatim::test {

/// An object that forked peers share with the test.
template <class Plain>
std::shared_ptr<Plain> shared_with_forks() {
  void* memory =
      mmap(nullptr, sizeof(Plain), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) must(-1);
  return {new (memory) Plain{}, [](Plain* object) { munmap(object, sizeof(Plain)); }};
}

inline bool has_global_atomics(const Device& device) {
  ibv_device_attr attributes{};
  must(ibv_query_device(device.context, &attributes));
  return attributes.atomic_cap == IBV_ATOMIC_GLOB;
}

inline bool is_zero(const Pages& pages) {
  return pages.data()[0] == 0 && std::memcmp(pages.data(), pages.data() + 1, pages.size() - 1) == 0;
}

}  // namespace verbatim::test
