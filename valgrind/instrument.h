// SPDX-License-Identifier: GPL-2.0-or-later
#pragma once

#include "core.h"

/// Adds logging to the program's code as Valgrind translates it.
namespace verbatim::observer {

IRSB* instrument(VgCallbackClosure* closure, IRSB* block, const VexGuestLayout* layout,
                 const VexGuestExtents* extents, const VexArchInfo* host, IRType guest_word,
                 IRType host_word);

/// From now on loads are checked for poison too. Call it only in a client request.
void expect_poison();

}  // namespace verbatim::observer
