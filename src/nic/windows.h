#pragma once

#include "nic/nic.h"

/// Memory windows: the one kind of context that work requests change.
namespace verbatim::nic {

/// Executes a bind or a local invalidate. Once it is done, no access by the old key is under way.
Verdict change_window(Pipeline& pipeline, const QpContext& qp, const WorkRequest& request);

/// Pins the window that a Send with Invalidate names. It is absent unless that is allowed.
Pinned<Region> window_to_invalidate(Pipeline& pipeline, QpNumber through, DomainId pd, RKey key);

/// A type 2 window serves only the QP that is invalidating it, so there is nobody to wait for.
inline void invalidate(Nic& nic, const Region& window) { nic.memory.rebind(*window.guard, {}); }

}  // namespace verbatim::nic
