#pragma once

#include "link/lateness.h"

/// How the least forgiving requester lets later requests pass an unfenced Read. The responder
/// accepts them all in order, and they complete in order. Only the Read's bytes move late.
namespace verbatim::link {

/// As attempt(), for the oldest request in the ring of a QP that has a Hostility.
bool attempt_oldest(nic::Pipeline& pipeline, const nic::QpView& qp, Occasion occasion);

}  // namespace verbatim::link
