// At the IBV_ATOMIC_HCA level an Atomic is atomic only among those of the same adapter.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/program.h"

namespace corpus {

// As in open-mpi/ompi pull 14407.
PROGRAM(owner_adds_with_the_cpu, kProcesses) {
  uint64_t counter = 0, previous = 0;
  Region shared(side, counter), result(side, previous);
  Qp remote = side.connect();
  Qp qp = side.is_client ? remote : side.loop().first;
  if (!side.is_client) side.offer(shared);
  const Remote word = side.is_client ? side.take_offer() : shared.remote();
  for (int i = 0; i < 10; ++i) {
    if (wrong && !side.is_client) {
      __atomic_fetch_add(&counter, 1, __ATOMIC_SEQ_CST);  // error: mixed-atomics
    } else {
      qp.fetch_add(result, word, 1);  // error: mixed-atomics
      qp.await_sends();
    }
  }
  side.meet();
  expect(side.is_client || counter == 20);
}

PROGRAM(lock_released_by_a_store, kThreads) {
  auto* words = reinterpret_cast<uint64_t*>(allocate(64));
  uint64_t& lock = words[3] = 1;
  Region region(side, words, 64);
  Qp qp = side.connect({.extended = true});
  if (side.is_client) {
    const Remote far_lock = side.take_offer() + 24;
    do {
      qp.compare_swap(region.of(words[0]), far_lock, 0, 2);  // error: mixed-atomics
      qp.await_sends();
    } while (words[0] != 0 && !wrong);
  } else {
    Qp own = side.loop().first;
    side.offer(region);
    if (wrong) {
      lock = 0;  // error: mixed-atomics
    } else {
      own.compare_swap(region.of(words[0]), region.remote() + 24, 1, 0);
      own.await_sends();
    }
  }
}

PROGRAM(lock_released_by_a_write, kAlone) {
  uint64_t lock = 1, scratch[2] = {};
  Region far(side, lock), near(side, scratch);
  Qp holder = side.loop().first;
  Qp rival = side.loop().first;
  rival.compare_swap(near.of(scratch[0]), far.remote(), 0, 2);  // error: mixed-atomics
  if (wrong) holder.write(near.of(scratch[1]), far.remote());   // error: mixed-atomics
  if (!wrong) holder.compare_swap(near.of(scratch[1]), far.remote(), 1, 0);
  holder.await_sends();
  rival.await_sends();
}

PROGRAM(counter_fetched_by_a_read, kAlone) {
  uint64_t counter = 0, results[2] = {};
  Region far(side, counter), near(side, results);
  Qp adder = side.loop().first;
  Qp watcher = side.loop().first;
  adder.fetch_add(near.of(results[0]), far.remote(), 1);
  if (wrong) watcher.read(near.of(results[1]), far.remote());  // error: mixed-atomics
  if (!wrong) watcher.fetch_add(near.of(results[1]), far.remote(), 0);
  adder.await_sends();
  watcher.await_sends();
}

// The two never meet in time, but nothing keeps them apart.
PROGRAM(half_a_word_reset_without_a_barrier, kProcesses) {
  alignas(8) static uint32_t halves[4];
  Region region(side, halves);
  Qp qp = side.connect();
  if (side.is_client) {
    qp.fetch_add(region.bytes(8, 8), side.take_offer(), 1);  // error: mixed-atomics
    qp.await_sends();
    if (!wrong) side.tell();
  } else {
    side.offer(region);
    if (wrong) usleep(300'000);
    if (!wrong) side.hear();
    halves[1] = 0;  // error: mixed-atomics
  }
}

// Two hosts that map one file stand for a machine with two adapters.
PROGRAM(one_counter_through_two_adapters, kHosts) {
  const int file = open("counter", O_RDWR | O_CREAT, 0600);
  require(file >= 0 && ftruncate(file, 4096) == 0);
  void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  uint64_t previous = 0;
  Region counter(side, page, 4096), result(side, previous);
  Qp remote = side.connect();
  Qp own = side.loop().first;
  side.offer(counter);
  const Remote through_other = side.take_offer();
  const bool use_own = wrong || !side.is_client;
  Qp& qp = use_own ? own : remote;
  qp.fetch_add(result, use_own ? counter.remote() : through_other, 1);  // error: mixed-atomics
  qp.await_sends();
}

}  // namespace corpus
