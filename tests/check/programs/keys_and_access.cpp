// A key opens one region, from one side, for what its flags allow.

#include "support/program.h"

namespace corpus {

// As in animeshtrivedi/rdma-example pull 4. It works where the two keys are equal.
PROGRAM(lkey_offered_to_the_peer, kHosts) {
  Region region(side, allocate(40), 40);
  Qp qp = side.connect();
  if (side.is_client) {
    qp.write(region, side.take_offer());  // error: wrong-key
    qp.await_sends();
  } else {
    side.offer({region.remote().address, wrong ? region.mr->lkey : region.mr->rkey});
  }
}

PROGRAM(rkey_in_a_scatter_list, kAlone) {
  Region near(side, allocate(8), 8), far(side, allocate(8), 8);
  Qp qp = side.loop({.extended = true}).first;
  ibv_sge segment = near.bytes(0, 8);
  if (wrong) segment.lkey = near.mr->rkey;
  qp.read(segment, far.remote());  // error: wrong-key
  qp.await_sends();
}

PROGRAM(key_of_the_neighbouring_region, kAlone) {
  char* pool = map_pages(8192);
  Region first(side, pool, 4096), second(side, pool + 4096, 4096), source(side, allocate(9), 9);
  Qp qp = side.loop().first;
  qp.write(source, wrong ? first.remote() + 4096 : second.remote());  // error: wrong-key
  qp.await_sends();
}

PROGRAM(region_of_another_protection_domain, kAlone) {
  Region target(side, allocate(16), 16);
  Qp qp = side.loop().first;
  if (wrong) side.pd = ibv_alloc_pd(side.context);
  Region source(side, allocate(16), 16);
  qp.write(source, target.remote());  // error: wrong-key
  qp.await_sends();
}

PROGRAM(write_to_a_read_only_region, kProcesses) {
  const unsigned readable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
  Region region(side, allocate(70), 70, wrong ? readable : readable | IBV_ACCESS_REMOTE_WRITE);
  Qp qp = side.connect();
  if (side.is_client) {
    qp.write(region, side.take_offer());  // error: access-denied
    qp.await_sends();
  } else {
    side.offer(region);
  }
}

PROGRAM(atomic_with_only_read_and_write_access, kAlone) {
  uint64_t word = 0, previous = 0;
  Region far(side, &word, 8, wrong ? kAllAccess & ~IBV_ACCESS_REMOTE_ATOMIC : kAllAccess);
  Region near(side, previous);
  Qp qp = side.loop({.extended = true}).first;
  qp.compare_swap(near, far.remote(), 0, 1);  // error: access-denied
  qp.await_sends();
}

PROGRAM(receive_without_local_write, kAlone) {
  Region source(side, allocate(30), 30, 0);
  Region target(side, allocate(30), 30, wrong ? 0 : IBV_ACCESS_LOCAL_WRITE);
  auto [sender, receiver] = side.loop();
  receiver.receive(target);  // error: access-denied
  sender.send(source);
  sender.await_sends();
  receiver.await_receives();
}

PROGRAM(read_not_enabled_on_the_qp, kThreads) {
  Region region(side, allocate(256), 256);
  Qp qp = side.connect({.access = wrong ? unsigned{IBV_ACCESS_REMOTE_WRITE} : kRemoteAccess});
  if (side.is_client) {
    qp.read(region, side.take_offer());  // error: access-denied
    qp.await_sends();
  } else {
    side.offer(region);
  }
}

// As in ofiwg/libfabric pull 1707. InfiniBand allows it, and iWARP does not.
PROGRAM(read_into_a_region_without_remote_write, kAlone) {
  Region far(side, allocate(64), 64);
  Region near(side, allocate(64), 64, wrong ? unsigned{IBV_ACCESS_LOCAL_WRITE} : kAllAccess);
  Qp qp = side.loop().first;
  qp.read(near, far.remote());  // note: access-denied
  qp.await_sends();
}

}  // namespace corpus
