#include "ib/cm_messages.h"

namespace verbatim::cm {
namespace {

template <class Message>
MadPacket answer(const MadPacket& packet, const Message& message) {
  return {to_mad(message, packet.mad.header.transaction), packet.peer};
}

SidrStatus nearest_status(RejectReason reason) {
  switch (reason) {
    case RejectReason::kInvalidServiceId: return SidrStatus::kUnsupported;
    case RejectReason::kPortRedirect: return SidrStatus::kRedirect;
    case RejectReason::kUnsupportedClassVersion: return SidrStatus::kUnsupportedVersion;
    default: return SidrStatus::kRejected;
  }
}

}  // namespace

Ids ids_of(const Mad& mad) {
  const Ids ids = mad.read<Ids>();
  if (attribute_of(mad) == Attribute::kSidrRep) return {CommunicationId{}, ids.local};
  return is_opening(mad) ? Ids{ids.local, CommunicationId{}} : ids;
}

MadPacket refusal_of(const MadPacket& request, RejectReason reason) {
  const CommunicationId id = ids_of(request.mad).local;
  if (attribute_of(request.mad) == Attribute::kReq) {
    return answer(request, Rej{.ids = {.remote = id}, .subject = kAboutReq, .reason = reason});
  }
  return answer(request, SidrRep{.request = id,
                                 .status = nearest_status(reason),
                                 .service = request.mad.read<SidrReq>().service});
}

MadPacket redirection_of(const MadPacket& request, const Gid& port) {
  const Mad refusal = refusal_of(request, RejectReason::kPortRedirect).mad;
  if (attribute_of(refusal) == Attribute::kRej) {
    auto rej = refusal.read<Rej>();
    rej.information_bytes = sizeof port;
    std::memcpy(rej.information.data(), &port, sizeof port);
    return answer(request, rej);
  }
  auto rep = refusal.read<SidrRep>();
  rep.information_bytes = sizeof rep.information_head + sizeof port + sizeof rep.information_tail;
  rep.information_head = {refusal.header.base_version, kClassVersion};
  rep.redirect_gid = port;
  return answer(request, rep);
}

std::optional<MadPacket> answer_to_stray(const MadPacket& packet) {
  if (is_opening(packet.mad)) return refusal_of(packet, RejectReason::kInvalidServiceId);
  const Ids theirs = ids_of(packet.mad);
  const Ids ours{theirs.remote, theirs.local};
  switch (attribute_of(packet.mad)) {
    case Attribute::kRep:
      return answer(
          packet,
          Rej{.ids = ours, .subject = kAboutRep, .reason = RejectReason::kInvalidCommunicationId});
    case Attribute::kDreq: return answer(packet, Drep{ours});
    default: return std::nullopt;
  }
}

}  // namespace verbatim::cm
