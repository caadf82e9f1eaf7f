#include "check/finding.h"

#include <algorithm>

namespace verbatim::check {
namespace {

constexpr RuleText kRules[] = {
    {Rule::kInMessageOrder, "in-message-order", "Polls one part of a Write, then reads another",
     "IBA 9.5, note to C9-28: the bytes of one message may land in any order.",
     "Use Write with immediate, or follow the Write with a Send or an Atomic on the same QP, and "
     "wait for that."},
    {Rule::kUnpublishedWrite, "unpublished-write", "Uses written data that nothing has published",
     "IBA o9-20: written data may be trusted only after its immediate or a later Send completes, "
     "or a later Atomic updates memory. The writer's completion does not prove placement.",
     "Announce the data on the QP that wrote it, or complete a Read on that QP before announcing "
     "it elsewhere."},
    {Rule::kPolledWriteFlag, "polled-write-flag",
     "Polls a flag from a later Write, then reads the data",
     "IBA o9-20 does not list a Write among the things that publish earlier Writes, though most "
     "adapters keep their order. With IBV_ACCESS_RELAXED_ORDERING they do not.",
     "Set the flag with an Atomic, or use an immediate or a Send."},
    {Rule::kBufferInFlight, "buffer-in-flight", "Touches a buffer that the adapter still owns",
     "IBA o9-21, C9-33 and C10-108: a buffer is the adapter's until its completion, or a later "
     "one of the same send queue, has been polled. Only inline data is copied by the post.",
     "Poll the completion first, use another buffer, or send small messages with "
     "IBV_SEND_INLINE."},
    {Rule::kMissingFence, "missing-fence", "Depends on a Read or Atomic without a fence",
     "IBA C9-31 and 10.8.3.3: a request may pass earlier Reads and Atomics unless it is fenced.",
     "Set IBV_SEND_FENCE on the later request, or poll the earlier one's completion first."},
    {Rule::kOverlappingWrites, "overlapping-writes", "Writes the same bytes twice in no set order",
     "IBA 9.5 and 10.8.5: overlapping segments have no defined winner, and nothing orders "
     "different work queues.",
     "Keep the destinations apart, or publish the first write before posting the second."},
    {Rule::kMixedAtomics, "mixed-atomics", "Races an adapter's atomics with other updates",
     "IBA o10-48: with IBV_ATOMIC_HCA, atomics are serialised only with other atomics through the "
     "same adapter.",
     "Make every update an Atomic through one adapter, with a loopback QP for local ones, or "
     "require IBV_ATOMIC_GLOB."},
    {Rule::kStaleRegistration, "stale-registration", "Uses a region whose pages were replaced",
     "ibv_reg_mr(3): a region keeps the pages that it was registered with, whatever is mapped at "
     "their address later.",
     "Deregister before munmap, mremap, madvise or free, and register the new pages. Or use "
     "IBV_ACCESS_ON_DEMAND."},
    {Rule::kUseAfterDereg, "use-after-dereg", "Uses a region that is gone",
     "ibv_dereg_mr(3): a region's keys end with it, even for requests that are already posted.",
     "Complete or flush every request that uses the region, the peers' too, before deregistering "
     "it."},
    {Rule::kWrongKey, "wrong-key", "Uses a key that does not name the memory",
     "ibv_reg_mr(3): the lkey is for local segments and the rkey for peers, and either is good "
     "only for its region's bytes and protection domain. They need not be equal.",
     "Put the lkey of the region that holds the buffer in each segment, and give peers its rkey."},
    {Rule::kAccessDenied, "access-denied", "Lacks an access flag",
     "ibv_reg_mr(3) and ibv_modify_qp(3): the region, and for a remote access also the "
     "responder's QP, must allow the operation.",
     "Add the flag to ibv_reg_mr's access, or to qp_access_flags."},
    {Rule::kForkHazard, "fork-hazard", "Forks in a way that older kernels punish",
     "ibv_fork_init(3): before Linux 5.12, copy-on-write can part a process from its registered "
     "pages, and the protection against that takes whole pages from the child.",
     "Register whole pages and call ibv_fork_init, or check ibv_is_fork_initialized for "
     "IBV_FORK_UNNEEDED."},
    {Rule::kSendQueueOverflow, "send-queue-overflow", "Posts to a full send queue",
     "IBA C10-108: a request keeps its slot until its completion, or a later one of the same send "
     "queue, has been polled.",
     "Count outstanding requests, signal at least one in every max_send_wr, and poll before "
     "posting more."},
    {Rule::kCqOverrun, "cq-overrun", "Lets a completion queue overflow",
     "IBA C11-38: an overrun raises IBV_EVENT_CQ_ERR, and the CQ and its QPs cannot be used again.",
     "Make the CQ as large as all the queues that complete on it."},
    {Rule::kReceiverNotReady, "receiver-not-ready", "Sends before a receive is posted",
     "ibv_modify_qp(3): a reliable message that finds no receive is retried rnr_retry times and "
     "then fails. An unreliable one is dropped.",
     "Post receives before the peer can send, and use credits to keep it from running ahead."},
    {Rule::kMissedEvent, "missed-event", "Waits for an event that is not coming",
     "IBA C10-113: arming a CQ is good for one event, and ignores completions already queued.",
     "Arm, poll until the CQ is empty, and only then wait. Do so for every CQ of the channel."},
    {Rule::kUnackedEvents, "unacked-events", "Does not acknowledge the events that it took",
     "ibv_get_cq_event(3) and ibv_get_async_event(3): destroying an object waits until all its "
     "events have been acknowledged.",
     "Acknowledge each event once, on the object that it came from."},
    {Rule::kDuplicateTid, "duplicate-tid", "Reuses the TID of an outstanding MAD",
     "IBA 13.4.6.4: a TID, with the class and the source, must identify one transaction.",
     "Give each request a new TID, in the low 32 bits."},
    {Rule::kUndefinedCompletionField, "undefined-completion-field",
     "Uses a field that an error completion leaves undefined",
     "ibv_poll_cq(3): unless the status is IBV_WC_SUCCESS, only wr_id, status, qp_num and "
     "vendor_err are valid.",
     "Test the status first, and tell requests apart by wr_id."},
};

}  // namespace

std::span<const RuleText> all_rules() { return kRules; }

std::optional<Rule> rule_named(std::string_view name) {
  const auto* found = std::ranges::find(kRules, name, &RuleText::name);
  return found == std::end(kRules) ? std::nullopt : std::optional(found->rule);
}

}  // namespace verbatim::check
