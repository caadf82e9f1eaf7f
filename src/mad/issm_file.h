#pragma once

#include "driver/device_file.h"
#include "mad/port.h"

namespace verbatim::mad {

/// /dev/infiniband/issmN. While it is open, the port says that it has a subnet manager.
class IssmFile : public driver::DeviceFile {
 public:
  /// Throws EAGAIN while it is open anywhere on the host.
  IssmFile() {
    require(port_->driver().link() != LinkLayer::kRoce, "RoCE has no subnet manager", ENOENT);
    hold(true);
  }
  ~IssmFile() override {
    try {
      hold(false);
    } catch (const std::exception&) {
      // The broker has gone.
    }
  }

 private:
  void hold(bool held) { port_->driver().broker().ask(fabric::HoldManagerRole{held}); }

  /// The broker takes the role back when this port's line ends.
  std::shared_ptr<Port> port_ = Port::acquire();
};

}  // namespace verbatim::mad
