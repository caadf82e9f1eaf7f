// A region names the pages that it was registered on, for as long as it is registered.

#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/program.h"

namespace corpus {

static void map_over(char* start, size_t size) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  require(mmap(start, size, PROT_READ | PROT_WRITE, flags, -1, 0) == start);
}

// As in open-mpi/ompi issue 3685.
PROGRAM(pages_dropped_by_madvise, kAlone) {
  char* from = map_pages(8192);
  char to[100] = {};
  Region source(side, from, 8192), target(side, to);
  auto [sender, receiver] = side.loop();
  madvise(from, 8192, MADV_DONTNEED);
  if (!wrong) source.renew(from, 8192);
  memset(from, 'n', 8192);
  receiver.receive(target);
  sender.send(source.bytes(5000, 100));  // error: stale-registration
  sender.await_sends();
  receiver.await_receives();
  expect(holds(to, 100, 'n'));
}

// As in ofi-cray/libfabric-cray issue 1350.
PROGRAM(address_mapped_again_and_read_by_a_peer, kHosts) {
  char* page = map_pages(4096);
  Region region(side, page, 4096);
  Qp qp = side.connect();
  if (side.is_client) {
    qp.read(region, side.take_offer());  // error: stale-registration
    qp.await_sends();
    expect(holds(page, 4096, 'n'));
  } else {
    munmap(page, 4096);
    map_over(page, 4096);
    memset(page, 'n', 4096);
    if (!wrong) region.renew(page, 4096);
    side.offer(region);
  }
}

// The allocator unmaps large blocks by itself, where no hook sees it.
PROGRAM(cached_registration_of_a_freed_block, kAlone) {
  constexpr size_t kSize = 1 << 20;
  mallopt(M_MMAP_THRESHOLD, kSize / 2);
  Region target(side, allocate(64), 64);
  Qp qp = side.loop({.extended = true}).first;
  char* block = allocate(kSize);
  Region cached(side, block, kSize);
  free(block);
  block = allocate(kSize);
  if (!wrong) cached.renew(block, kSize);
  qp.write(cached.bytes(kSize / 2, 64), target.remote());  // error: stale-registration
  qp.await_sends();
}

// The region's other pages are as good as before.
PROGRAM(one_page_of_three_replaced, kProcesses) {
  char* pages = map_pages(3 * 4096);
  Region region(side, pages, 3 * 4096);
  Qp qp = side.connect();
  if (side.is_client) {
    const Remote to = side.take_offer() + (wrong ? 8191 : 8192);
    qp.write(region.bytes(0, 300), to);  // error: stale-registration
    qp.await_sends();
  } else {
    map_over(pages + 4096, 4096);
    side.offer(region);
  }
}

// An on-demand region follows the process's mappings.
PROGRAM(pages_moved_by_mremap, kAlone) {
  char* buffer = map_pages(4096);
  char value = 'v';
  Region source(side, value);
  Region target(side, buffer, 4096, wrong ? kAllAccess : kAllAccess | IBV_ACCESS_ON_DEMAND);
  Qp qp = side.loop().first;
  require(mremap(buffer, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, map_pages(4096)) != MAP_FAILED);
  map_over(buffer, 4096);
  qp.read(target.bytes(9, 1), source.remote());  // error: stale-registration
  qp.await_sends();
  expect(buffer[9] == 'v');
}

// As in aws/aws-ofi-nccl pull 921.
PROGRAM(deregistered_under_a_posted_receive, kAlone) {
  Region source(side, allocate(64), 64), target(side, allocate(64), 64);
  auto [sender, receiver] = side.loop();
  receiver.receive(target);        // error: use-after-dereg
  if (wrong) target.deregister();  // error: use-after-dereg
  sender.send(source);
  sender.await_sends();
  receiver.await_receives();
}

// As in spdk/spdk issue 1387.
PROGRAM(peer_reads_after_deregistration, kProcesses) {
  Region region(side, map_pages(512), 512);
  Qp qp = side.connect();
  if (side.is_client) {
    const Remote from = side.take_offer();
    if (wrong) side.meet();
    if (wrong) side.hear();
    qp.read(region, from);  // error: use-after-dereg
    qp.await_sends();
    if (!wrong) side.meet();
  } else {
    side.offer(region);
    side.meet();
    region.deregister();
    if (wrong) side.tell();
  }
}

PROGRAM(lkey_kept_from_an_earlier_registration, kAlone) {
  char text[20] = "text";
  Region source(side, text), target(side, allocate(20), 20);
  Qp qp = side.loop({.type = IBV_QPT_UC}, {.type = IBV_QPT_UC}).first;
  ibv_sge segment = source.of(text);
  source.renew(text, sizeof text);
  if (!wrong) segment = source.of(text);
  qp.write(segment, target.remote());  // error: use-after-dereg
  qp.await_sends();
}

PROGRAM(source_deregistered_before_the_poll, kAlone) {
  Region source(side, map_pages(30'000), 30'000), target(side, map_pages(30'000), 30'000);
  Qp qp = side.loop({.extended = true}).first;
  qp.write(source, target.remote());  // error: use-after-dereg
  if (!wrong) qp.await_sends();
  source.deregister();  // error: use-after-dereg
  if (wrong) qp.await_sends();
}

PROGRAM(new_rkey_never_sent, kThreads) {
  uint64_t word = 0;
  Region region(side, word);
  Qp qp = side.connect();
  if (side.is_client) {
    qp.fetch_add(region, side.take_offer(), 1);  // error: use-after-dereg
    qp.await_sends();
  } else {
    const Remote first = region.remote();
    region.renew(&word, sizeof word);
    side.offer(wrong ? first : region.remote());
  }
}

static void run_child(auto body) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    _exit(0);
  }
  waitpid(child, nullptr, 0);
}

// As in ofiwg/libfabric pull 5215. Before Linux 5.12 the store could move the parent to a copy of
// the page, and leave the NIC with the original.
PROGRAM(store_to_a_region_after_fork, kAlone) {
  char* from = map_pages(4096);
  if (!wrong) run_child([] {});
  Region source(side, from, 4096), target(side, map_pages(4096), 4096);
  Qp qp = side.loop().first;
  if (wrong) run_child([] {});  // note: fork-hazard
  from[0] = 1;                  // note: fork-hazard
  qp.write(source, target.remote());
  qp.await_sends();
}

// As in open-mpi/ompi pull 1378. Fork protection takes whole pages away from the child.
PROGRAM(child_uses_the_rest_of_a_page, kAlone) {
  ibv_fork_init();
  char* pages = map_pages(8192);
  volatile char* setting = pages + (wrong ? 2048 : 4096);
  Region region(side, pages, wrong ? 2048 : 4096);
  run_child([&] { *setting = 1; });  // note: fork-hazard
}

}  // namespace corpus
