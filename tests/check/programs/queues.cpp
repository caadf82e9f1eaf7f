// Queues hold what was asked for and no more, and a message needs a receive.

#include <unistd.h>

#include <cerrno>

#include "support/program.h"

namespace corpus {

// As in apache/brpc issue 3132. Only polling the send queue's own CQ frees its slots.
PROGRAM(replies_taken_to_free_send_slots, kAlone) {
  auto [client, server] = side.loop({.depth = 4});
  for (int call = 0; call < 6; ++call) {
    server.receive();
    client.receive();
    const bool signaled = call % 4 == 3;
    const int error = client.send({}, signaled ? kSignaled : 0);  // error: send-queue-overflow
    require(error == 0);
    server.await_receives();
    server.send({});
    server.await_sends();
    client.await_receives();
    if (signaled && !wrong) client.await_sends();
  }
}

// As in ofiwg/libfabric pull 4345.
PROGRAM(one_more_than_the_depth, kAlone) {
  Region source(side, allocate(8), 8), target(side, allocate(64), 64);
  Qp qp = side.loop({.depth = wrong ? 5U : 6U}).first;
  for (size_t i = 0; i < 6; ++i) {
    require(qp.write(source, target.remote() + 8 * i) == 0);  // error: send-queue-overflow
  }
  qp.await_sends(6);
}

PROGRAM(never_signaled, kAlone) {
  Region source(side, allocate(4), 4), target(side, allocate(4), 4);
  Qp qp = side.loop({.extended = true, .depth = 8}).first;
  for (int i = 1; i <= 24; ++i) {
    const unsigned flags = !wrong && i % 8 == 0 ? kInline : unsigned{IBV_SEND_INLINE};
    require(qp.write(source, target.remote(), flags) == 0);  // error: send-queue-overflow
    if (flags == kInline) qp.await_sends();
  }
}

// This one recovers, but not every provider notices a full queue.
PROGRAM(full_queue_as_flow_control, kAlone) {
  Region source(side, allocate(4), 4), target(side, allocate(4), 4);
  Qp qp = side.loop({.depth = 3}).first;
  for (int i = 0; i < 9; ++i) {
    if (!wrong && i >= 3) qp.await_sends();
    while (qp.write(source, target.remote()) == ENOMEM) {  // note: send-queue-overflow
      qp.await_sends();
    }
  }
  qp.await_sends(3);
}

// As in ROCm/TransferBench pull 239.
PROGRAM(more_qps_than_cq_entries, kAlone) {
  Region source(side, allocate(8), 8), target(side, allocate(64), 64);
  ibv_cq* cq = side.create_cq(wrong ? 5 : 6);
  for (size_t i = 0; i < 6; ++i) {
    Qp qp = side.loop({.send_cq = cq}).first;
    qp.write(source, target.remote() + 8 * i);  // error: cq-overrun
  }
  limit_time();
  for (int i = 0; i < 6; ++i) expect(next_completion(cq).status == IBV_WC_SUCCESS);
}

// As in ofiwg/libfabric pull 11337.
PROGRAM(cq_sized_for_one_of_its_two_queues, kAlone) {
  ibv_cq* cq = side.create_cq(wrong ? 4 : 8);
  auto [qp, peer] = side.loop({.depth = 4, .send_cq = cq, .receive_cq = cq});
  for (int i = 0; i < 4; ++i) {
    qp.receive();  // error: cq-overrun
    peer.receive();
  }
  for (int i = 0; i < 4; ++i) peer.send({});
  peer.await_sends(4);
  for (int i = 0; i < 4; ++i) qp.send({});  // error: cq-overrun
  limit_time();
  for (int i = 0; i < 8; ++i) expect(next_completion(cq).status == IBV_WC_SUCCESS);
}

// As in meta-pytorch/torchcomms pull 3345. Endless retries hide it, at a cost in latency.
PROGRAM(receive_posted_after_connecting, kProcesses) {
  Qp qp = side.connect();
  if (side.is_client) {
    if (!wrong) side.hear();
    qp.send({});  // note: receiver-not-ready
    if (wrong) side.tell();
    qp.await_sends();
  } else {
    if (wrong) side.hear();
    if (wrong) usleep(100'000);
    qp.receive();
    if (!wrong) side.tell();
    qp.await_receives();
  }
}

// As in spdk/spdk issue 2429.
PROGRAM(no_receive_and_no_retries, kHosts) {
  Region region(side, allocate(72), 72);
  Qp qp = side.connect({.rnr_retry = 0});
  if (!side.is_client && !wrong) qp.receive(region);
  side.meet();
  if (side.is_client) {
    qp.send(region);  // error: receiver-not-ready
    qp.await_sends();
  } else if (!wrong) {
    qp.await_receives();
  }
}

// An immediate takes a receive too.
PROGRAM(immediates_drain_a_shared_queue, kAlone) {
  Region source(side, allocate(16), 16), target(side, allocate(48), 48);
  auto [writer, reader] = side.loop({.rnr_retry = 2}, {.srq = side.create_srq(4)});
  for (int i = 0; i < (wrong ? 2 : 3); ++i) reader.receive();
  for (size_t i = 0; i < 3; ++i) {
    writer.write_with_immediate(source, target.remote() + 16 * i);  // error: receiver-not-ready
    writer.await_sends();
  }
}

}  // namespace corpus
