#pragma once

#include "fabric/location.h"
#include "os/fd.h"

namespace verbatim::broker {

/// Runs a fabric's broker until its last user has gone, and then removes its folder.
void serve(const fabric::Location& location, os::Fd listener);

/// Keeps others from starting or ending a broker, until the result is closed.
os::Fd lock_brokers(const fabric::Location& location);

}  // namespace verbatim::broker
