#pragma once

#include <string>

#include "fabric/connection.h"

/// `--listen`: putting a host's adapter on the network.
namespace verbatim::cli {

struct ListenOption {
  /// Throws a ValidationError unless the text is one of this machine's unicast addresses.
  static ListenOption of(const std::string& text);

  std::string text;
  fabric::Listening at;

  /// The host that it is for, unless --host names one.
  std::string host_name() const;
  /// The socket is made here, since the broker may be in another network namespace.
  void open(fabric::Connection& broker, fabric::HostId host) const;
};

}  // namespace verbatim::cli
