#pragma once

#include "nic/nic.h"

namespace verbatim::broker {

/// Brings the port counters up to date with what QPs have counted: one process's, or with no
/// process, all.
void collect_traffic(nic::Nic& nic, nic::Reader& reader, fabric::ProcessId process = {});

}  // namespace verbatim::broker
