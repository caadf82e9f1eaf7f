// Queues that run full or empty, and what is taken from them.

#include <fmt/core.h>

#include "check/rules/rules.h"

namespace verbatim::check::rules {
namespace {

const char* field_at(uint32_t offset) {
  switch (offset) {
    case offsetof(ibv_wc, opcode): return "opcode";
    case offsetof(ibv_wc, byte_len): return "byte_len";
    case offsetof(ibv_wc, imm_data): return "imm_data";
    case offsetof(ibv_wc, src_qp): return "src_qp";
    case offsetof(ibv_wc, wc_flags): return "wc_flags";
    default: return "address fields";
  }
}

}  // namespace

void note_full_queue(const Actor& actor, Qp& qp) {
  if (qp.overflow || qp.sends.empty()) return;
  const bool none_signaled = std::ranges::none_of(
      qp.sends, [](const RequestPtr& request) { return request->has(IBV_SEND_SIGNALED); });
  qp.overflow = {Rule::kSendQueueOverflow,
                 Severity::kError,
                 fmt::format("a post fails with ENOMEM, as all {} slots of the send queue are "
                             "taken{}",
                             qp.is.send_depth,
                             none_signaled ? " by unsignaled requests, which nothing can free"
                                           : " until a completion is polled"),
                 {},
                 {{"the post", actor.origin},
                  {"the oldest request was posted", qp.sends.front()->origin},
                  {"the QP was created", qp.created}}};
}

void settle_full_queue(Ledger& ledger, Qp& qp, bool recovered) {
  if (!qp.overflow) return;
  if (recovered) qp.overflow->severity = Severity::kNote;
  ledger.add(*std::exchange(qp.overflow, {}));
}

void report_overrun(Ledger& ledger, const Cq& cq, const Request* last) {
  Draft draft{Rule::kCqOverrun, Severity::kError,
              fmt::format("a completion finds its CQ full, with {} that have not been polled",
                          cq.is.capacity)};
  if (last != nullptr) draft.places.push_back(last->post());
  draft.places.push_back({"the CQ was created", cq.created});
  ledger.add(std::move(draft));
}

void report_no_receive(Ledger& ledger, const Request& request, Severity severity) {
  const char* outcome = severity == Severity::kError            ? "never gets through"
                        : is_reliable(request.qp->is.transport) ? "has to be retried"
                                                                : "is dropped";
  ledger.add({Rule::kReceiverNotReady,
              severity,
              fmt::format("a {} finds no receive posted, and {}", request.name(), outcome),
              {},
              {request.post()}});
}

void check_transaction(Ledger& ledger, const Actor& actor, const trace::MadSent& mad) {
  // The upper half of a TID is the kernel's.
  const uint64_t key =
      uint64_t{mad.management_class} << 32 | static_cast<uint32_t>(mad.transaction);
  if (!mad.duplicate) {
    actor.process.transactions[key] = actor.origin;
    return;
  }
  Draft draft{Rule::kDuplicateTid,
              Severity::kError,
              fmt::format("a MAD of class {:#04x} is refused, as a transaction with its TID {:#x} "
                          "is outstanding",
                          mad.management_class, mad.transaction),
              {},
              {{"the MAD was sent", actor.origin}}};
  if (const Origin* first = actor.process.transactions.find(key)) {
    draft.places.push_back({"the first was sent", *first});
  }
  ledger.add(std::move(draft));
}

void report_undefined_field(Ledger& ledger, const Actor& actor, uint32_t offset) {
  // Without a failure, the value is the program's own.
  if (!actor.process.last_failed) return;
  ledger.add({Rule::kUndefinedCompletionField,
              Severity::kError,
              fmt::format("the program uses the {} of a completion that failed", field_at(offset)),
              {},
              {{"the load", actor.origin}, actor.process.last_failed->post()}});
}

}  // namespace verbatim::check::rules
