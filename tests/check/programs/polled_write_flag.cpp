// Whether one Write lands after the one before it is disputed, and with relaxed ordering it need
// not. An Atomic does.

#include "support/program.h"

namespace corpus {

PROGRAM(flag_in_a_second_write, kProcesses) {
  struct {
    volatile uint64_t flag;
    uint64_t previous;
    char data[777];
  } box{};
  Region region(side, box);
  Qp qp = side.connect();
  if (side.is_client) {
    memset(box.data, 'd', sizeof box.data);
    box.flag = 1;
    const Remote to = side.take_offer();
    qp.write(region.of(box.data), to + 16, kUnsignaled);
    wrong ? qp.write(region.of(box.flag), to) : qp.fetch_add(region.of(box.previous), to, 1);
    qp.await_sends();
  } else {
    side.offer(region);
    while (box.flag == 0) sched_yield();
    expect(holds(box.data, sizeof box.data, 'd'));  // note: polled-write-flag
  }
}

// Why DeepEP turned relaxed ordering off (deepseek-ai/DeepEP issue 40).
PROGRAM(flag_in_a_relaxed_region, kHosts) {
  constexpr size_t kSize = 16384;
  char* tokens = map_pages(kSize + 16);
  auto* flag = reinterpret_cast<volatile uint64_t*>(tokens + kSize);
  Region region(side, tokens, kSize + 16, kRelaxed);
  Qp qp = side.connect();
  if (side.is_client) {
    memset(tokens, 't', kSize + 8);
    const Remote to = side.take_offer();
    qp.write(region.bytes(0, kSize), to);
    if (wrong) qp.write(region.of(flag[0]), to + kSize);
    if (!wrong) qp.fetch_add(region.of(flag[1]), to + kSize, 1);
    qp.await_sends(2);
  } else {
    side.offer(region);
    while (*flag == 0) sched_yield();
    expect(holds(tokens, kSize, 't'));  // error: polled-write-flag
  }
}

PROGRAM(producer_index_of_a_ring, kThreads) {
  struct {
    uint64_t produced;
    uint64_t scratch[5];
    uint32_t items[5];
  } ring{};
  Region region(side, ring);
  Qp qp = side.connect({.extended = true});
  if (side.is_client) {
    const Remote to = side.take_offer();
    for (uint32_t i = 0; i < 5; ++i) {
      ring.items[i] = 100 + i;
      ring.produced = i + 1;
      qp.write(region.of(ring.items[i]), to + 48 + 4 * i, kUnsignaled);
      if (wrong) qp.write(region.of(ring.produced), to, kInline);
      if (!wrong) qp.compare_swap(region.of(ring.scratch[i]), to, i, i + 1);
    }
    qp.await_sends(5);
  } else {
    side.offer(region);
    for (uint32_t i = 0; i < 5; ++i) {
      while (__atomic_load_n(&ring.produced, __ATOMIC_ACQUIRE) <= i) sched_yield();
      expect(ring.items[i] == 100 + i);  // note: polled-write-flag
    }
  }
}

PROGRAM(relaxed_data_and_a_separate_doorbell, kProcesses) {
  char* data = allocate(5000);
  char doorbell = 0;
  Region payload(side, data + 1, 4999, kRelaxed), bell(side, doorbell);
  Qp qp = side.connect();
  if (side.is_client) {
    memset(data, 'd', 5000);
    doorbell = 1;
    qp.write(payload, side.take_offer());
    qp.write_with_immediate(bell, side.take_offer());
    qp.await_sends(2);
  } else {
    qp.receive();
    side.offer(payload);
    side.offer(bell);
    if (!wrong) qp.await_receives();
    while (__atomic_load_n(&doorbell, __ATOMIC_ACQUIRE) == 0) sched_yield();
    expect(data[4999] == 'd');  // error: polled-write-flag
  }
}

}  // namespace corpus
