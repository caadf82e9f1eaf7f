// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

#include "core.h"

/// Follows the program's mappings: which it shares, and which registered pages it loses.
namespace verbatim::observer {

void start_mappings();
/// For a system call that has succeeded.
void note_mapping_call(UInt number, const UWord* arguments, uint64_t result);

}  // namespace verbatim::observer
