#pragma once

namespace verbatim::preload {

/// Has the broker bring the host's counter files up to date, if `path` may be one of them. Only its
/// last name counts, so this also sees a program that has changed to their folder, or has it open.
/// It is async-signal-safe and leaves errno alone.
void refresh_if_counter(const char* path);

}  // namespace verbatim::preload
