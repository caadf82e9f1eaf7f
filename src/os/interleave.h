#pragma once

namespace verbatim::os {

/// Marks a place where it matters which thread runs next. It is nothing in the product; the race
/// tests define it to switch threads by a seed.
#ifdef VERBATIM_INTERLEAVE
void interleave();
#else
inline void interleave() {}
#endif

}  // namespace verbatim::os
