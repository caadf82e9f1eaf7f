// Where nothing orders two writes to a byte, either may win.

#include <mutex>
#include <thread>

#include "support/program.h"

namespace corpus {

PROGRAM(receive_header_overlaps_its_body, kAlone) {
  Region source(side, allocate(100), 100), target(side, allocate(128), 128);
  auto [sender, receiver] = side.loop();
  const ibv_sge header = target.bytes(0, 20), body = target.bytes(wrong ? 16 : 20, 80);
  receiver.receive({header, body});  // error: overlapping-writes
  sender.send(source);
  sender.await_sends();
  receiver.await_receives();
}

PROGRAM(read_scattered_twice_to_one_place, kProcesses) {
  Region region(side, map_pages(8192), 8192);
  Qp qp = side.connect({.extended = true});
  if (side.is_client) {
    const Segments halves{region.bytes(4096, 4096), region.bytes(wrong ? 4096 : 0, 4096)};
    qp.read(halves, side.take_offer());  // error: overlapping-writes
    qp.await_sends();
  } else {
    side.offer(region);
  }
}

PROGRAM(updates_spread_over_two_qps, kProcesses) {
  int versions[2] = {1, 2};
  Region region(side, versions);
  Qp rails[] = {side.connect(), side.connect()};
  if (side.is_client) {
    const Remote to = side.take_offer();
    for (int i = 0; i < 2; ++i) {
      rails[wrong ? i : 0].write(region.of(versions[i]), to);  // error: overlapping-writes
    }
    for (int i = 0; i < 2; ++i) rails[wrong ? i : 0].await_sends();
  } else {
    side.offer(region);
  }
}

// A completed Write may still be on its way to memory.
PROGRAM(second_qp_writes_after_a_completion, kAlone) {
  Region source(side, allocate(600), 600), target(side, allocate(256), 256);
  Qp old_path = side.loop().first;
  Qp new_path = side.loop().first;
  old_path.write(source.bytes(0, 256), target.remote());
  if (!wrong) old_path.read(source.bytes(599, 1), target.remote());
  old_path.await_sends(wrong ? 1 : 2);
  new_path.write(source.bytes(256, 256), target.remote());  // error: overlapping-writes
  new_path.await_sends();
}

PROGRAM(stripes_one_byte_too_long, kAlone) {
  constexpr size_t kStripe = 1365;
  Region source(side, map_pages(8192), 8192), target(side, map_pages(8192), 8192);
  Qp qps[] = {side.loop().first, side.loop().first, side.loop().first};
  std::jthread workers[3];
  for (size_t i = 0; i < 3; ++i) {
    workers[i] = std::jthread([&, i] {
      const ibv_sge stripe = source.bytes(i * kStripe, wrong ? kStripe + 1 : kStripe);
      qps[i].write(stripe, target.remote() + i * kStripe);  // error: overlapping-writes
      qps[i].await_sends();
    });
  }
}

PROGRAM(lock_released_before_the_write_lands, kAlone) {
  long values[2] = {1, 2}, checks[2] = {}, shared = 0;
  Region source(side, values), scratch(side, checks), target(side, shared);
  Qp qps[] = {side.loop().first, side.loop().first};
  std::mutex mutex;
  const auto update = [&](int i) {
    const std::lock_guard lock(mutex);
    qps[i].write(source.of(values[i]), target.remote());  // error: overlapping-writes
    if (!wrong) qps[i].read(scratch.of(checks[i]), target.remote());
    qps[i].await_sends(wrong ? 1 : 2);
  };
  const std::jthread other(update, 0);
  update(1);
}

PROGRAM(two_hosts_fill_one_slot, kHosts) {
  Region source(side, allocate(24), 24), slots(side, allocate(48), 48);
  Qp remote = side.connect();
  Qp qp = side.is_client ? remote : side.loop().first;
  if (!side.is_client) side.offer(slots);
  const Remote table = side.is_client ? side.take_offer() : slots.remote();
  const size_t rank = side.is_client && !wrong ? 1 : 0;
  qp.write(source, table + 24 * rank);  // error: overlapping-writes
  qp.await_sends();
}

}  // namespace corpus
