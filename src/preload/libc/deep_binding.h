#pragma once

namespace verbatim::preload {

/// A library opened with RTLD_DEEPBIND prefers its own dependencies to a preloaded library, and
/// so finds no device. Says so if `name`, as code at `caller` would find it, links an RDMA library.
void warn_if_deep_binding_hides_device(const char* name, const void* caller) noexcept;

}  // namespace verbatim::preload
