// A request may pass an earlier Read or Atomic, unless it carries a fence.

#include "support/program.h"

namespace corpus {

// As in openucx/ucx issue 7215.
PROGRAM(read_then_overwrite, kHosts) {
  uint64_t words[2] = {0, 1};
  Region region(side, words);
  Qp qp = side.connect();
  if (side.is_client) {
    const Remote x = side.take_offer();
    qp.read(region.of(words[0]), x);
    qp.write(region.of(words[1]), x, wrong ? kSignaled : kFenced);  // error: missing-fence
    qp.await_sends(2);
    expect(words[0] == 0);
  } else {
    side.offer(region);
  }
}

PROGRAM(copy_through_a_bounce_buffer, kProcesses) {
  constexpr size_t kSize = 10'000;
  char* memory = map_pages(2 * kSize);
  Region region(side, memory, 2 * kSize);
  Qp qp = side.connect();
  if (side.is_client) {
    const Remote far = side.take_offer();
    const ibv_sge bounce = region.bytes(0, kSize);
    qp.read(bounce, far, kUnsignaled);
    qp.write(bounce, far + kSize, wrong ? 0 : IBV_SEND_FENCE);  // error: missing-fence
    qp.send({});
    qp.await_sends();
  } else {
    memset(memory, 'c', kSize);
    qp.receive();
    side.offer(region);
    qp.await_receives();
    expect(holds(memory + kSize, kSize, 'c'));
  }
}

PROGRAM(part_of_a_read_is_sent_on, kAlone) {
  char record[50] = "0123456789", fetched[50] = {}, arrived[8] = {};
  Region far(side, record), near(side, fetched), inbox(side, arrived);
  auto [qp, other_end] = side.loop({.extended = true});
  other_end.receive(inbox);
  qp.read(near, far.remote());
  if (!wrong) qp.await_sends();
  qp.send(near.bytes(7, 3));  // error: missing-fence
  qp.await_sends(wrong ? 2 : 1);
  other_end.await_receives();
  expect(strcmp(arrived, "789") == 0);
}

PROGRAM(ticket_sent_before_it_is_drawn, kAlone) {
  uint64_t counter = 12, ticket = 0, arrived = 0;
  Region far(side, counter), near(side, ticket), inbox(side, arrived);
  auto [qp, other_end] = side.loop();
  other_end.receive(inbox);
  qp.fetch_add(near, far.remote(), 1);
  qp.send(near, wrong ? kSignaled : kFenced);  // error: missing-fence
  qp.await_sends(2);
  other_end.await_receives();
  expect(arrived == 12);
}

PROGRAM(swap_then_overwrite_the_word, kThreads) {
  uint64_t words[2] = {};
  Region region(side, words);
  Qp qp = side.connect({.extended = true});
  if (side.is_client) {
    const Remote word = side.take_offer();
    qp.compare_swap(region.of(words[0]), word, 0, 1);
    qp.write(region.of(words[1]), word, wrong ? kSignaled : kFenced);  // error: missing-fence
    qp.await_sends(2);
  } else {
    side.offer(region);
  }
}

PROGRAM(record_read_then_its_version_raised, kProcesses) {
  uint64_t record[9] = {};
  Region region(side, record);
  Qp qp = side.connect();
  if (side.is_client) {
    const Remote far = side.take_offer();
    const unsigned flags = wrong ? kSignaled : kFenced;
    qp.read(region.bytes(0, 64), far);
    qp.fetch_add(region.of(record[8]), far + 56, 1, flags);  // error: missing-fence
    qp.await_sends(2);
    expect(record[7] == 0);
  } else {
    side.offer(region);
  }
}

PROGRAM(one_byte_in_common_three_requests_later, kAlone) {
  Region far(side, allocate(1000), 1000), near(side, allocate(1000), 1000);
  Qp qp = side.loop().first;
  qp.read(near.bytes(0, 101), far.remote() + 200, kUnsignaled);
  qp.write(near.bytes(500, 10), far.remote(), kUnsignaled);
  qp.read(near.bytes(600, 10), far.remote() + 900, kUnsignaled);
  qp.write(near.bytes(700, 50), far.remote() + (wrong ? 300 : 301));  // error: missing-fence
  qp.await_sends();
}

// A fence holds back the request that carries it, not the ones behind.
PROGRAM(fence_on_the_read_itself, kAlone) {
  int slot = 3, taken = 0, empty = 0;
  Region far(side, slot), result(side, taken), zero(side, empty);
  Qp qp = side.loop().first;
  qp.read(result, far.remote(), wrong ? kFenced : kSignaled);
  qp.write(zero, far.remote(), wrong ? kInline : kInline | kFenced);  // error: missing-fence
  qp.await_sends(2);
  expect(taken == 3);
}

}  // namespace corpus
