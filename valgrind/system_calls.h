// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

/// What the program does through the kernel: accesses, synchronisation and changes of mapping.
namespace verbatim::observer {

void start_system_calls();
/// Once the options have been read.
void count_system_callers();

}  // namespace verbatim::observer
