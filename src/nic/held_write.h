#pragma once

#include "nic/message.h"
#include "nic/nic.h"
#include "os/function_ref.h"

/// How the least forgiving responder acknowledges a Write before placing it. A QP holds part of one
/// Write at most, and places that before it executes anything else, so requests keep their order.
/// Every function here needs a QP that has a Hostility.
namespace verbatim::nic {

/// Takes a Write whose target has been checked. Gives nothing, with none of this Write placed, if
/// what came before cannot be placed just now.
std::optional<Fault> place_lazily(Pipeline& pipeline, const QpView& qp, const Message& message,
                                  const Piece& target, os::FunctionRef<void()> on_accepting);

/// Places what the QP holds, whatever its state. Returns false if that must be tried again.
bool place_held(Pipeline& pipeline, const QpView& qp);

/// The same if its time has come. Returns whether nothing is left.
bool place_held_if_due(Pipeline& pipeline, const QpView& qp);

}  // namespace verbatim::nic
