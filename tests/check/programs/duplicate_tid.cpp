// Two outstanding MADs with one transaction id could not tell their responses apart.

#include <infiniband/umad.h>
#include <infiniband/umad_types.h>

#include <thread>

#include "support/program.h"

namespace corpus {

/// Sends Gets to an agent of its own that never answers, so they stay outstanding.
class MadClient {
 public:
  explicit MadClient(Side& side) : port_(umad_open_port(nullptr, 1)) {
    long gets[2] = {1 << UMAD_METHOD_GET};
    agent_ = umad_register(port_, kClass, 1, 0, gets);
    ibv_port_attr attributes{};
    require(agent_ >= 0 && ibv_query_port(side.context, 1, &attributes) == 0);
    lid_ = attributes.lid;
  }
  MadClient(const MadClient&) = delete;
  ~MadClient() { umad_close_port(port_); }

  int get(uint32_t tid) const {
    alignas(8) char buffer[sizeof(ib_user_mad) + sizeof(umad_packet)] = {};
    *static_cast<umad_hdr*>(umad_get_mad(buffer)) = {.base_version = 1,
                                                     .mgmt_class = kClass,
                                                     .class_version = 1,
                                                     .method = UMAD_METHOD_GET,
                                                     .tid = htobe64(tid)};
    umad_set_addr(buffer, lid_, 1, 0, UMAD_QKEY);
    return umad_send(port_, agent_, buffer, sizeof(umad_packet), 100'000, 0);
  }

 private:
  static constexpr uint8_t kClass = UMAD_CLASS_VENDOR_RANGE1_START;

  int port_;
  int agent_;
  int lid_;
};

PROGRAM(constant_transaction_id, kAlone) {
  const MadClient client(side);
  for (uint32_t query = 0; query < 2; ++query) {
    require(client.get(wrong ? 1 : 1 + query) == 0);  // error: duplicate-tid
  }
}

PROGRAM(each_thread_counts_from_one, kAlone) {
  const MadClient client(side);
  const auto query = [&](uint32_t thread) {
    const uint32_t first = wrong ? 1 : 1 + (thread << 16);
    for (uint32_t i = 0; i < 3; ++i) expect(client.get(first + i) == 0);  // error: duplicate-tid
  };
  const std::jthread other(query, 1);
  query(0);
}

}  // namespace corpus
