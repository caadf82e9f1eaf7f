#pragma once

#include "nic/nic.h"

namespace verbatim::link {

/// attempt(), for a QP that fault rules look at. They decide once for each request, and the QP's
/// block carries their decision from one attempt to the next.
bool attempt_with_faults(nic::Pipeline& pipeline, const nic::QpView& qp,
                         const nic::WorkRequest& request, nic::SgeList sges);

}  // namespace verbatim::link
