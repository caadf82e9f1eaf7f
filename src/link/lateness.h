#pragma once

#include "nic/nic.h"

/// How the least forgiving requester reads its sources late: every request goes into the send ring,
/// and stays there until its owner polls or the broker's timer ends. Every function here needs a
/// QP that has a Hostility.
namespace verbatim::link {

/// Why a send ring is getting a turn.
enum class Occasion : uint8_t {
  kTimer,  ///< The broker is making its rounds.
  kPoll,   ///< The owner wants one completion.
  kNeed,   ///< The owner wants everything done.
};

/// Decides whether the requests from the ring's tail up to `tail` wait, before they are published.
/// None waits if being late could hide that its receiver is not ready.
bool postpone(nic::Pipeline& pipeline, const nic::QpView& qp, uint64_t tail);

/// Whether being late could hide a CQ overrun, if `qps` are as late as this one is up to `tail`.
bool could_overrun(const nic::QpView& qp, uint64_t tail, uint32_t qps);

/// Whether the ring's oldest request may be attempted on this occasion.
bool is_due(const nic::QpView& qp, Occasion occasion);

}  // namespace verbatim::link
