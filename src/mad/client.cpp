#include "mad/client.h"

namespace verbatim::mad {

Client::Client(Port& port, const Options& options, Transactions::Listener& listener)
    : port_(port),
      options_(options),
      number_(port.driver().broker().ask(fabric::AddMadClient{options.claim}).reply.client),
      transactions_(
          number_, options.rmpp, [this](const MadPacket& packet) { transmit(packet); }, listener) {
  port_.add(*this);
}

Client::~Client() {
  port_.remove(*this);
  try {
    transactions_.abort_all();
    // Waiting for the answer leaves the claim free for whoever hears of this next.
    port_.driver().broker().ask(fabric::RemoveMadClient{number_});
  } catch (const std::exception&) {
    // The broker has gone, and its registry with it.
  }
}

void Client::transmit(MadPacket packet) {
  // No receiver accepts a class on the wrong QP.
  if (packet.mad.header.is_subnet_management() != (options_.qp == kSubnetQp)) return;
  if (options_.qp == kGeneralQp) {
    if (packet.peer.qp != kGeneralQp) return;
    packet.peer.qkey = kGeneralQKey;
  }
  port_.send(packet);
}

bool Client::expects(const MadPacket& packet) const {
  const MadHeader& header = packet.mad.header;
  return header.is_response() ? client_of(header.transaction) == number_
                              : options_.claim.overlaps(MadClaim::of(packet.mad));
}

bool Client::receive(const MadPacket& packet) {
  if (!expects(packet)) return false;
  transactions_.receive(packet, os::Clock::now());
  return true;
}

}  // namespace verbatim::mad
