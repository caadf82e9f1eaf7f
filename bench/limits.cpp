// What the machine itself can do: the baselines of the benchmark's ratios.

#include <benchmark/benchmark.h>
#include <sched.h>
#include <x86intrin.h>

#include <array>
#include <atomic>
#include <cstring>
#include <thread>

namespace {

constexpr size_t kPage = 4096;
constexpr int kRepetitions = 51;

void pin_to_allowed_cpu(int index) {
  static const cpu_set_t allowed = [] {
    cpu_set_t set{};
    sched_getaffinity(0, sizeof set, &set);
    return set;
  }();
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed) || index-- != 0) continue;
    cpu_set_t only{};
    CPU_SET(cpu, &only);
    sched_setaffinity(0, sizeof only, &only);
  }
}

/// Two cores answer each other's stores, each in a cache line of its own.
void line_round_trip(benchmark::State& state) {
  alignas(kPage) std::atomic<int64_t> ping = 0;
  alignas(kPage) std::atomic<int64_t> pong = -1;
  const auto await = [](const std::atomic<int64_t>& line, int64_t turn) {
    while (line.load(std::memory_order_acquire) != turn) {
    }
  };
  pin_to_allowed_cpu(1);
  const std::jthread other([&, turns = static_cast<int64_t>(state.max_iterations)] {
    for (int64_t turn = 0; turn <= turns; ++turn) {
      await(ping, turn);
      pong.store(turn, std::memory_order_release);
    }
  });
  pin_to_allowed_cpu(0);
  int64_t turn = 0;
  await(pong, turn);
  for ([[maybe_unused]] auto iteration : state) {
    ping.store(++turn, std::memory_order_release);
    await(pong, turn);
  }
}
BENCHMARK(line_round_trip)->Iterations(2000)->Repetitions(kRepetitions);

void memcpy_64k(benchmark::State& state) {
  alignas(kPage) static std::array<char, 65536> from;
  alignas(kPage) static std::array<char, 65536> to;
  from.fill(1);
  pin_to_allowed_cpu(1);
  size_t size = from.size();
  benchmark::DoNotOptimize(size);  // So that libc does the copying.
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(std::memcpy(to.data(), from.data(), size));
    benchmark::ClobberMemory();
  }
}
BENCHMARK(memcpy_64k)->Iterations(1000)->Repetitions(kRepetitions);

/// perftest rounds to 10 ns unless it reports in ticks of the time stamp counter.
void million_ticks(benchmark::State& state) {
  for ([[maybe_unused]] auto iteration : state) {
    const uint64_t start = __rdtsc();
    while (__rdtsc() - start < 1'000'000) {
    }
  }
}
BENCHMARK(million_ticks)->Iterations(1)->Repetitions(kRepetitions);

}  // namespace
