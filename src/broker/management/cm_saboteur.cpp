#include "broker/management/cm_saboteur.h"

#include "cm/names.h"

namespace verbatim::broker {
namespace {

constexpr size_t kMaxIgnoredRequests = 16384;

}  // namespace

bool CmSaboteur::intercept(const subnet::Arrival& request, fabric::ProcessId listener) {
  using fabric::FaultKind;
  const auto from = cm::PeerEnd::sender_of(request.packet);
  const TransactionId transaction = request.packet.mad.header.transaction;
  const auto is_this = [&](const Ignored& old) {
    return old.from == from && old.transaction == transaction;
  };
  if (const auto old = std::ranges::find_if(ignored_, is_this); old != ignored_.end()) {
    if (old->hurried) hurry(request);
    return true;
  }
  const bool local =
      !memory_.subnet.is_elsewhere(request.host, request.packet.peer.header.destination);
  const fabric::ProcessId asker = local ? cm::process_of(memory_.processes, from.id) : listener;
  const auto firing = memory_.faults.decide([&](const fabric::FaultRule& rule) {
    return (rule.kind == FaultKind::kReject || rule.kind == FaultKind::kTimeOut) &&
           (rule.applies_to(memory_.processes[asker].identity) ||
            rule.applies_to(memory_.processes[listener].identity));
  });
  if (!firing) return false;
  memory_.record(asker, nic::RuleFired{firing->rule}, listener);
  if (firing->kind == FaultKind::kReject) {
    exchange_.send(request.host, cm::refusal_of(request.packet, cm::RejectReason(firing->code)));
  } else {
    if (ignored_.size() == kMaxIgnoredRequests) ignored_.pop_front();
    if (ignored_.emplace_back(Ignored{from, transaction, firing->code != 0}).hurried)
      hurry(request);
  }
  return true;
}

/// An MRA that promises an answer at once is the protocol's own way to shorten the sender's wait.
void CmSaboteur::hurry(const subnet::Arrival& request) {
  const Mad& mad = request.packet.mad;
  if (cm::attribute_of(mad) != cm::Attribute::kReq) return;
  const cm::Mra promise{.ids = {.remote = cm::ids_of(mad).local}, .subject = cm::kAboutReq};
  exchange_.send(request.host, {cm::to_mad(promise, mad.header.transaction), request.packet.peer});
}

}  // namespace verbatim::broker
