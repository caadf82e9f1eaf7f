#include "preload/libc/wrapper.h"

namespace verbatim::preload {

/// GCC's AddressSanitizer aborts unless it is the first library, which a preloaded one prevents.
/// Our wrappers pass each call on to its interceptors, so it loses nothing.
VERBATIM_WRAPPER(const char*, __asan_default_options, ()) { return "verify_asan_link_order=0"; }

}  // namespace verbatim::preload
