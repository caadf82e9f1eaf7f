#pragma once

#include "mad/port.h"
#include "mad/protocol/transactions.h"

namespace verbatim::mad {

/// One registration with a host's MAD layer, which Linux calls an agent. It gets the requests that
/// it has claimed and the responses to its own. Making, using and destroying it all need a turn.
class Client : Port::Client {
 public:
  struct Options {
    QpNumber qp = kGeneralQp;
    MadClaim claim{};
    Rmpp rmpp = Rmpp::kByClient;
  };

  /// Throws EINVAL if another client on the host has any of the claim.
  Client(Port& port, const Options& options, Transactions::Listener& listener);
  ~Client() override;

  Transactions& transactions() { return transactions_; }

 private:
  void transmit(MadPacket packet);

  bool expects(const MadPacket& packet) const override;
  bool receive(const MadPacket& packet) override;
  os::Time deadline() const override { return transactions_.deadline(); }
  void expire(os::Time now) override { transactions_.expire(now); }

  Port& port_;
  Options options_;
  ClientNumber number_;
  Transactions transactions_;
};

}  // namespace verbatim::mad
