// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

#include "timeline.h"

/// The program's threads, and their beginnings and ends.
///
/// Until the process opens the device they share one timeline. What they do then can only pass
/// order along, and following each of them would slow down every launcher and script.
namespace verbatim::observer {

/// The stack pointer at which the running thread entered Verbatim's library, or zero if it is in
/// the program. Translated code keeps it.
extern uint64_t library_entry;

extern trace::Stream* stream;

/// Maps the stream, if it is there, and follows threads, signals and forks from now on.
void start_threads(const char* stream_path);
void separate_threads();
bool has_device();
/// Whether threads of the program could be synchronising through its private memory.
bool has_threads();

Timeline& timeline_of(Slot thread);

/// What a process releases as it ends or calls exec.
trace::SyncKey key_of_process(uint64_t pid);
void release_process(Slot thread);

/// What is released with any end of a pipe or a connection, and with any signal.
inline constexpr trace::SyncKey kHangUpKey{2};
inline constexpr trace::SyncKey kSignalKey{3};

}  // namespace verbatim::observer
