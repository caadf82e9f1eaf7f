#pragma once

#include <infiniband/verbs.h>

#include "ib/opcodes.h"

namespace verbatim::driver {

/// Throws EINVAL unless the specification lets such a QP go between these states with exactly the
/// attributes in `mask`.
void check_transition(Transport transport, ibv_qp_state from, ibv_qp_state to, int mask);

}  // namespace verbatim::driver
