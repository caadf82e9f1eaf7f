#pragma once

#include "cm/event_queue.h"
#include "driver/device_file.h"

namespace verbatim::cm {

class Manager;

/// An open of /dev/infiniband/rdma_cm, which librdmacm calls an event channel. Every command is a
/// write, and its answer goes to a pointer inside it.
class UcmaFile : public driver::DeviceFile {
 public:
  UcmaFile();
  ~UcmaFile() override;

  long write(std::span<const std::byte> buffer) override;

 private:
  Manager& manager_;
  Channel channel_;
};

}  // namespace verbatim::cm
