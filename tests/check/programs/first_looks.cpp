// A loop that waits for a word need not turn even once. This file is optimised, so that compilers
// give such loops the shapes that they have in real programs.

#include <emmintrin.h>
#include <unistd.h>

#include <atomic>
#include <ctime>

#include "support/program.h"

namespace corpus {

/// Writes ones over the object, and returns when they are there. Nothing has published them.
static void write_ones(Side& side, void* object, size_t size) {
  Qp qp = side.loop().first;
  char* ones = allocate(size);
  memset(ones, 1, size);
  const auto* source = new Region(side, ones, size);
  const auto* target = new Region(side, object, size);
  qp.write(*source, target->remote());
  qp.await_sends();
  usleep(50'000);
}

PROGRAM(flag_awaited_or_assumed, kAlone) {
  static volatile char flag;
  write_ones(side, const_cast<char*>(&flag), 1);
  if (wrong) {
    sched_yield();
    if (flag != 1) _exit(1);  // error: unpublished-write
  } else {
    while (flag == 0) _mm_pause();
  }
}

PROGRAM(flag_awaited_until_a_deadline, kAlone) {
  auto* flag = new std::atomic<uint32_t>;
  write_ones(side, flag, 4);
  if (wrong) return expect(*flag != 0);  // error: unpublished-write
  const time_t deadline = time(nullptr) + 100;
  while (*flag != 0x01010101 && time(nullptr) < deadline) usleep(10);
}

[[gnu::noinline]] static bool is_set(const volatile uint64_t* word) { return *word != 0; }

PROGRAM(flag_awaited_through_a_function, kAlone) {
  static uint64_t flag;
  write_ones(side, &flag, 8);
  if (wrong) return expect(is_set(&flag));  // error: unpublished-write
  for (;;) {
    if (is_set(&flag)) break;
    sched_yield();
  }
}

// As clang gives a loop's first turn a call of its own.
PROGRAM(flag_awaited_through_two_calls, kAlone) {
  static uint64_t flag;
  write_ones(side, &flag, 8);
  if (wrong) return expect(is_set(&flag));  // error: unpublished-write
  if (is_set(&flag)) return _mm_pause();
  do {
    sched_yield();
  } while (!is_set(&flag));
}

// Unoptimised clang puts the outcome of `flag == 0 && turns != 0` in a byte, and chooses among an
// atomic's memory orders at run time.
PROGRAM(flag_awaited_among_tests_of_constants, kAlone) {
  static volatile int flag;
  write_ones(side, const_cast<int*>(&flag), 4);
  if (wrong) return expect(flag != 0);  // error: unpublished-write
  bool goes_on = false;
  asm volatile(R"(
    1: mov $5, %%edx
       jmp 3f
    3:
       .rept 5
       sub $1, %%edx
       jb 4f
       .endr
       mov %[flag], %%ecx
       xor %%eax, %%eax
       cmp $0, %%ecx
       mov %%al, %[goes_on]
       jne 2f
       cmp $0, %[turns]
       setne %[goes_on]
    2: mov %[goes_on], %%al
       test $1, %%al
       jne 1b
    4:)"
               : [goes_on] "+m"(goes_on)
               : [flag] "m"(flag), [turns] "r"(1)
               : "eax", "ecx", "edx");
}

// As clang unrolls a loop with a constant bound.
PROGRAM(flag_awaited_by_an_unrolled_loop, kAlone) {
  static volatile int flag;
  write_ones(side, const_cast<int*>(&flag), 4);
  if (wrong) {
    if (flag != 0) return;  // error: unpublished-write
    sched_yield();
    return expect(flag != 0);
  }
#pragma GCC unroll 5
  for (int turn = 0; turn < 1'000'000'000; ++turn) {
    if (flag != 0) return;
  }
}

PROGRAM(one_of_two_states_awaited, kAlone) {
  static volatile char state;
  write_ones(side, const_cast<char*>(&state), 1);
  if (wrong) {
    sched_yield();
    return expect(state == 1 || state == 7);  // error: unpublished-write
  }
  while (state != 1 && state != 7) _mm_pause();
}

// A loop over one element is not a wait.
PROGRAM(every_byte_of_one_checked, kAlone) {
  static volatile size_t size = 1;
  const volatile char* bytes = allocate(size);
  write_ones(side, const_cast<char*>(bytes), size);
  for (size_t i = 0, count = size; wrong && i < count; ++i) {
    if (bytes[i] != 1) _exit(1);  // error: unpublished-write
  }
  while (!wrong && bytes[0] == 0) sched_yield();
}

}  // namespace corpus
