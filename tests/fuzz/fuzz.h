#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

/// Each target defines this. It returns 0, or aborts if the input shows a fault.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace verbatim::fuzz {

/// Each target defines this too: at least one valid input, from which the others are mutated.
std::vector<std::string> seeds();

inline void check(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "this does not hold: %s\n", property);
  std::abort();
}

template <class Plain>
std::string bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// The front of an input, padded with zeros.
template <class Plain>
Plain value_from(const uint8_t* data, size_t size) {
  Plain value{};
  if (size > 0) std::memcpy(static_cast<void*>(&value), data, std::min(size, sizeof value));
  return value;
}

}  // namespace verbatim::fuzz
