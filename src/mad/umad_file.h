#pragma once

#include "driver/device_file.h"
#include "mad/umad_abi.h"

namespace verbatim::mad {

/// One open of /dev/infiniband/umadN: some clients, and one queue of what has come for them.
class UmadFile : public driver::DeviceFile {
 public:
  ~UmadFile() override;

  long read(std::span<std::byte> buffer) override;
  long write(std::span<const std::byte> buffer) override;
  long control(unsigned long request, void* argument) override;

 private:
  static constexpr uint32_t kMaxClients = 32;
  /// Once this many messages are unread, requests are dropped.
  static constexpr size_t kMaxUnread = 200'000;

  struct Slot : Transactions::Listener {
    Slot(UmadFile& owner, uint32_t index, const ib_user_mad_reg_req2& request);

    void received(Message message) override;
    void failed(const Failure& failure) override;

    UmadFile& file;
    uint32_t id;
    bool only_rmpp_classes;
    Client client;
  };
  struct Unread {
    ib_user_mad_hdr header;
    std::vector<std::byte> mad;
  };

  size_t header_bytes() const {
    return has_pkey_index_ ? sizeof(ib_user_mad_hdr) : sizeof(ib_user_mad_hdr_old);
  }
  uint32_t add_client(const ib_user_mad_reg_req2& request);
  void refuse_siblings_response(Slot& sender, const Message& message);
  void queue(const Slot& slot, ib_user_mad_hdr header, std::vector<std::byte> mad);

  std::shared_ptr<Port> port_ = Port::acquire();
  std::array<std::unique_ptr<Slot>, kMaxClients> slots_;
  std::deque<Unread> unread_;
  bool has_pkey_index_ = false;
  /// The first registration settles the header's size.
  bool has_registered_ = false;
};

}  // namespace verbatim::mad
