#include "fabric/protocol.h"

namespace verbatim::fabric {

const uint64_t kBuildId = VERBATIM_BUILD_ID;

}  // namespace verbatim::fabric
