// Two hosts send to each other with one TID. A leaves RMPP to the device, and this process, B,
// speaks it by hand so that it can abort either transfer.

#include "mad/umad.h"

namespace verbatim::test {
namespace {

constexpr uint8_t kData = 1;
constexpr uint8_t kAck = 2;
constexpr uint8_t kAbort = 4;
constexpr uint8_t kFirst = 2;
constexpr uint8_t kLast = 4;
constexpr int kTwoSegments = 256 + 216;
constexpr uint8_t kMarker = UMAD_METHOD_SEND;
constexpr uint64_t kAllMethods = ~uint64_t{0};

struct Plan {
  ib_mad_addr_t b;
  uint64_t tid;
  uint8_t method;
  bool aborts_own;
};

void play_a(const Channel& b) {
  const auto plan = b.receive<Plan>();
  const Umad port;
  // Numbers go up by one, and this host is new.
  while (port.number_of(port.add({kClass, 1, 0, {kAllMethods}, kOui, 1})) != plan.tid >> 32) {
    umad_unregister(port.fd(), 0);
  }
  b.send(own_address());
  if (plan.method == kGetResponse) must(-port.send(0, Buffer(plan.b, kGet, plan.tid), kLongMs));
  const Buffer own = Buffer(plan.b, plan.method, plan.tid, kTwoSegments).rmpp();
  must(-port.send(0, own, 0, 100));

  Buffer got = port.receive();
  if (!plan.aborts_own) {
    EXPECT_EQ(got.size(), kTwoSegments);
    EXPECT_EQ(got.tid(), plan.tid);
    got = port.receive();
  }
  EXPECT_EQ(got.mad().mad_hdr.method, kMarker);
  EXPECT_EQ(port.send(0, own, 0, 100), plan.aborts_own ? -EINVAL : 0);
  b.meet();
  b.meet();
}

class SameTid : public testing::TestWithParam<std::tuple<uint8_t, bool>> {};
INSTANTIATE_TEST_SUITE_P(RequestsAndResponses, SameTid,
                         testing::Combine(testing::Values(kGet, kGetResponse), testing::Bool()));

TEST_P(SameTid, ExactlyTheAbortedTransferEnds) {
  const uint8_t method = std::get<0>(GetParam());
  const bool aborts_own = std::get<1>(GetParam());
  const uint8_t opposite = method ^ UMAD_METHOD_RESP_MASK;
  const Umad port;
  const uint64_t tid = uint64_t{port.number_of(port.add(kServesGet, Umad::kOwn))} << 32 | 5;
  const Peer a = Peer::spawn(play_a, "--host new-" + std::to_string(tid));
  a.send(Plan{own_address(), tid, method, aborts_own});
  const auto address = a.receive<ib_mad_addr_t>();
  const auto send = [&](uint8_t as, auto... rmpp) {
    must(-port.send(0, Buffer(address, as, tid).rmpp(rmpp...)));
  };
  const auto await_segment = [&](uint32_t number) {
    Buffer got = port.receive();
    while (got.mad().rmpp_hdr.rmpp_type != kData || be32toh(got.mad().rmpp_hdr.seg_num) != number) {
      got = port.receive();
    }
    EXPECT_EQ(got.tid(), tid);
    EXPECT_EQ(got.mad().mad_hdr.method, method);
  };

  await_segment(1);
  send(method, kData, kFirst, 1, 440);
  send(aborts_own ? method : opposite, kAbort, 0, 0, 0, 127);
  send(method, kData, kLast, 2, 220);
  must(-port.send(0, Buffer(address, kMarker, tid)));
  a.meet();
  send(opposite, kAck, 0, 1, 9);
  await_segment(2);
  a.meet();
}

}  // namespace
}  // namespace verbatim::test
