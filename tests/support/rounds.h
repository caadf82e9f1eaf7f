#pragma once

#include <cstdlib>

namespace verbatim::test {

inline bool is_soak() { return std::getenv("TEST_SOAK") != nullptr; }

/// How often to do something: a little in CI, and in full under `make soak`.
inline int rounds(int quick, int full) { return is_soak() ? full : quick; }

}  // namespace verbatim::test
