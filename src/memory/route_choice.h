#pragma once

#include <cstdint>

namespace verbatim::memory {

/// When registered pages move into shared memory.
enum class RouteChoice : uint8_t {
  kAuto,    ///< When a QP connects, or once the region is busy.
  kShared,  ///< At registration.
  kKernel,  ///< Never.
};

/// How `verbatim run --memory` reaches the library: "auto", "shared" or "kernel".
inline constexpr const char* kRouteVariable = "VERBATIM_MEMORY";

}  // namespace verbatim::memory
