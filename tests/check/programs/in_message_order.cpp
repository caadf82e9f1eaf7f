// The bytes of one Write land in any order, so seeing one of them says nothing of the rest.

#include <unistd.h>

#include <future>

#include "support/program.h"

namespace corpus {

// As in NCCL's LL128 protocol (NVIDIA/nccl pull 2053).
PROGRAM(flag_at_the_end_of_a_chunk, kProcesses) {
  struct alignas(128) {
    char data[120];
    volatile uint64_t flag;
  } chunk{};
  Region region(side, chunk);
  Qp qp = side.connect();
  if (side.is_client) {
    memset(chunk.data, 'd', sizeof chunk.data);
    chunk.flag = 1;
    const Remote to = side.take_offer();
    wrong ? qp.write(region, to) : qp.write_with_immediate(region, to);
    qp.await_sends();
  } else {
    qp.receive();
    side.offer(region);
    if (wrong) {
      while (chunk.flag == 0) sched_yield();
    } else {
      qp.await_receives();
    }
    expect(holds(chunk.data, sizeof chunk.data, 'd'));  // error: in-message-order
  }
}

// As on EFA (aws/aws-ofi-nccl issue 76).
PROGRAM(last_byte_of_many_packets, kHosts) {
  constexpr size_t kSize = 20'001;
  char* message = map_pages(kSize);
  Region region(side, message, kSize);
  Qp qp = side.connect();
  if (side.is_client) {
    memset(message, 'm', kSize);
    qp.write(region, side.take_offer(), kUnsignaled);
    qp.send({});
    qp.await_sends();
  } else {
    qp.receive();
    side.offer(region);
    const volatile char& last = message[kSize - 1];
    while (wrong && last == 0) sched_yield();
    if (!wrong) qp.await_receives();
    expect(message[9'000] == 'm');  // error: in-message-order
  }
}

// As in NCCL's queue of receive slots (NVIDIA/nccl pull 2393).
PROGRAM(count_beside_a_polled_index, kThreads) {
  struct {
    uint64_t count;
    volatile uint64_t index;
    uint64_t previous;
  } slot{};
  Region region(side, slot);
  Qp qp = side.connect();
  if (side.is_client) {
    slot.count = 5;
    slot.index = 1;
    const Remote to = side.take_offer();
    if (wrong) {
      qp.write(region.bytes(0, 16), to);
    } else {
      qp.write(region.of(slot.count), to, kUnsignaled);
      qp.fetch_add(region.of(slot.previous), to + 8, 1);
    }
    qp.await_sends();
  } else {
    side.offer(region);
    while (slot.index != 1) sched_yield();
    expect(slot.count == 5);  // error: in-message-order
  }
}

PROGRAM(valid_byte_before_the_payload, kProcesses) {
  char* record = allocate(64) + 13;
  Region region(side, record, 7);
  Qp qp = side.connect({.type = IBV_QPT_UC});
  if (side.is_client) {
    memcpy(record, "\1hello", 7);
    qp.write_with_immediate(region, side.take_offer(), kInline);
    qp.await_sends();
  } else {
    qp.receive();
    side.offer(region);
    while (wrong && __atomic_load_n(record, __ATOMIC_ACQUIRE) == 0) sched_yield();
    if (!wrong) qp.await_receives();
    expect(strcmp(record + 1, "hello") == 0);  // error: in-message-order
  }
}

PROGRAM(ring_with_sequence_numbers, kProcesses) {
  struct Slot {
    char text[44];
    volatile uint32_t sequence;
  };
  static Slot ring[6];
  Region region(side, ring);
  Qp qp = side.connect({.extended = true});
  if (side.is_client) {
    const Remote to = side.take_offer();
    for (uint32_t i = 0; i < 6; ++i) {
      memset(ring[i].text, 'a' + i, sizeof ring[i].text);
      ring[i].sequence = i + 1;
      qp.write_with_immediate(region.of(ring[i]), to + i * sizeof(Slot));
    }
    qp.await_sends(6);
  } else {
    for (int i = 0; i < 6; ++i) qp.receive();
    side.offer(region);
    for (uint32_t i = 0; i < 6; ++i) {
      if (!wrong) qp.await_receives();
      while (ring[i].sequence != i + 1) sched_yield();
      char copy[44];
      memcpy(copy, ring[i].text, sizeof copy);  // error: in-message-order
      expect(holds(copy, sizeof copy, 'a' + i));
    }
  }
}

// Seeing both ends of a message proves nothing about its middle.
PROGRAM(header_and_trailer_both_polled, kProcesses) {
  struct Frame {
    volatile uint16_t header;
    char body[3000];
    volatile uint16_t trailer;
  };
  auto* frame = reinterpret_cast<Frame*>(allocate(sizeof(Frame)));
  Region region(side, *frame);
  Qp qp = side.connect();
  if (side.is_client) {
    memset(frame, 'f', sizeof *frame);
    qp.write(region, side.take_offer());
    qp.send({});
    qp.await_sends(2);
  } else {
    qp.receive();
    side.offer(region);
    if (!wrong) qp.await_receives();
    while (frame->header == 0) sched_yield();
    while (frame->trailer == 0) sched_yield();
    expect(holds(frame->body, sizeof frame->body, 'f'));  // error: in-message-order
  }
}

// Two segments are still one message, and a system call is still a reader.
PROGRAM(gathered_flag_then_a_system_call, kThreads) {
  char* page = map_pages(4096);
  Region region(side, page, 4096);
  Qp qp = side.connect();
  if (side.is_client) {
    memset(page, 'g', 4096);
    qp.write_with_immediate({region.bytes(0, 500), region.bytes(2048, 4)}, side.take_offer());
    qp.await_sends();
  } else {
    int log[2];
    require(pipe(log) == 0);
    qp.receive();
    side.offer(region);
    if (!wrong) qp.await_receives();
    while (*reinterpret_cast<volatile uint32_t*>(page + 500) == 0) sched_yield();
    expect(write(log[1], page, 500) == 500);  // error: in-message-order
  }
}

PROGRAM(one_thread_polls_and_another_reads, kProcesses) {
  struct {
    double values[32];
    volatile int ready;
  } job{};
  Region region(side, job);
  Qp qp = side.connect();
  if (side.is_client) {
    job.values[17] = 2.5;
    job.ready = 1;
    qp.write_with_immediate(region, side.take_offer());
    qp.await_sends();
  } else {
    qp.receive();
    side.offer(region);
    auto arrival = std::async(std::launch::async, [&] {
      if (!wrong) qp.await_receives();
      while (job.ready == 0) sched_yield();
    });
    arrival.get();
    expect(job.values[17] == 2.5);  // error: in-message-order
  }
}

}  // namespace corpus
