#pragma once

#include <cstring>

#include "support/seed.h"

inline bool operator==(const ibv_gid& a, const ibv_gid& b) {
  return std::memcmp(a.raw, b.raw, sizeof a.raw) == 0;
}

namespace verbatim::test {

inline constexpr uint32_t kImmediate = 0x0102'0304;
/// Everything that rdma-core 44 can ask of an extended RC QP, except segmentation offload.
inline constexpr uint64_t kAllSendOps = (IBV_QP_EX_WITH_TSO - 1) | IBV_QP_EX_WITH_ATOMIC_WRITE;

constexpr uint64_t send_ops_of(ibv_qp_type type) {
  constexpr uint64_t kSends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr uint64_t kReliableOnly = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                     IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
                                     IBV_QP_EX_WITH_ATOMIC_WRITE;
  if (type == IBV_QPT_UD) return kSends;
  return type == IBV_QPT_UC ? kAllSendOps & ~kReliableOnly : kAllSendOps;
}

/// For a test that expects a request to time out.
inline void give_up_soon(ibv_qp_attr& attributes) {
  attributes.timeout = 8;
  attributes.retry_cnt = 1;
}

inline bool is_untouched(const Pages& pages) {
  return pages.read(0, pages.size()) == Bytes(pages.size());
}

inline testing::AssertionResult completes(ibv_cq* cq, uint64_t id,
                                          ibv_wc_status status = IBV_WC_SUCCESS,
                                          const Here& where = Here::current()) {
  const ibv_wc completion = await_completion(cq, where);
  if (completion.wr_id == id && completion.status == status) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "request " << completion.wr_id << " gave " << ibv_wc_status_str(completion.status);
}

/// An open device. A test fails if it leaves an asynchronous event unread.
class DeviceTest : public testing::Test {
 protected:
  DeviceTest() { must(ibv_query_device_ex(context, nullptr, &extended)); }

  void TearDown() override {
    if (!HasFailure() && is_readable(context->async_fd)) {
      ADD_FAILURE() << "unexpected event: " << ibv_event_type_str(await_event(context).event_type);
    }
  }

  testing::AssertionResult raises(ibv_event_type type, const void* object,
                                  const Here& where = Here::current()) const {
    const ibv_async_event event = await_event(context, where);
    if (event.event_type == type && event.element.qp == object) return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << ibv_event_type_str(event.event_type) << " on " << event.element.qp;
  }

  /// Whether the request from `a` is refused as an access violation, which also stops `b`.
  /// The pair is then connected again.
  testing::AssertionResult is_denied(const Pair& pair, const Work& work,
                                     const Here& where = Here::current()) const {
    const ibv_wc_status status = pair.a.run(work, where);
    if (status != IBV_WC_REM_ACCESS_ERR) {
      return testing::AssertionFailure() << ibv_wc_status_str(status);
    }
    testing::AssertionResult result = raises(IBV_EVENT_QP_ACCESS_ERR, pair.b.qp, where);
    pair.reconnect();
    return result;
  }

  Owned<ibv_srq> create_srq(uint32_t depth = 16, uint32_t sges = 1) const {
    ibv_srq_init_attr initial{.attr = {.max_wr = depth, .max_sge = sges}};
    return own(ibv_create_srq(pd, &initial));
  }

  Device device;
  ibv_context* context = device.context;
  ibv_pd* pd = device.pd;
  ibv_device_attr_ex extended{};
  const ibv_device_attr& limits = extended.orig_attr;
};

/// A connected pair of RC QPs. By convention `a` asks and `b` answers.
class PairTest : public DeviceTest {
 protected:
  explicit PairTest(const EndpointOptions& options = {}) : pair(device, options) {}

  Pair pair;
  Endpoint& a = pair.a;
  Endpoint& b = pair.b;
};

inline std::string name_of_type(const testing::TestParamInfo<ibv_qp_type>& info) {
  if (info.param == IBV_QPT_RC) return "RC";
  return info.param == IBV_QPT_UC ? "UC" : "UD";
}

}  // namespace verbatim::test
