// Atomics are exact on physical memory, however that is reached.

#include <list>

#include "failure/rounds.h"
#include "support/footprint.h"
#include "support/repeater.h"

namespace verbatim::test {
namespace {

constexpr int kAdders = 4;

/// What has been added to a word in ones, and the sum of the values found there.
struct Tally {
  uint64_t additions = 0;
  uint64_t found = 0;

  void note(uint64_t value) { *this += {1, value}; }
  void operator+=(const Tally& other) {
    additions += other.additions;
    found += other.found;
  }
};

/// Adds by both atomics in turn, until the test has enough.
void add_until_told(const Channel& test, const Endpoint& endpoint, Remote word) {
  const Region& result = endpoint.memory;
  Tally tally;
  Repeater adder([&] {
    must(endpoint.run(Work::fetch_add(result.sge(0, 8), word, 1)));
    tally.note(result.word());
    const uint64_t guess = result.word() + 1;
    must(endpoint.run(Work::compare_swap(result.sge(0, 8), word, guess, guess + 1)));
    if (result.word() == guess) tally.note(guess);
  });
  for (int step = 0; step < rounds(100, 5000); ++step) adder.await_step();
  test.meet();
  test.meet();
  adder.stop();
  test.send(tally);
}

void add_remotely(const Channel& test) {
  const Device device;
  const Endpoint endpoint(device);
  test.connect(endpoint);
  add_until_told(test, endpoint, test.receive<Remote>());
}

class Atomics : public testing::Test {
 protected:
  void enlist(const std::function<Peer()>& start) {
    while (adders.size() < kAdders) adders.emplace_back(new Peer(start()));
  }

  /// The adders take turns with `words`, which all name the same memory.
  void aim(const std::vector<Remote>& words) {
    for (size_t i = 0; i < adders.size(); ++i) {
      adders[i]->connect(endpoints.emplace_back(device));
      adders[i]->send(words[i % words.size()]);
    }
  }

  /// At the global level a thread adds too. Every value must have been found exactly once.
  void expect_exact(
      uint64_t& word, const std::function<void()>& meanwhile = [] {}) {
    Tally total;
    const bool global = has_global_atomics(device);
    Repeater processor([&] {
      for (int i = 0; global && i < 2000; ++i) total.note(std::atomic_ref(word)++);
      usleep(10);
    });
    meanwhile();
    for (const auto& adder : adders) adder->meet();
    processor.stop();
    for (const auto& adder : adders) adder->meet();
    for (const auto& adder : adders) total += adder->receive<Tally>();
    EXPECT_EQ(word, total.additions);
    EXPECT_EQ(total.found, static_cast<uint64_t>(__uint128_t{word} * (word - 1) / 2));
  }

  Device device;
  std::vector<std::unique_ptr<Peer>> adders;
  std::list<Endpoint> endpoints;
};

TEST_F(Atomics, FourProcessesAndAThreadGiveTheExactSum) {
  enlist([] { return Peer::spawn(add_remotely); });
  const Region region(device.pd);
  aim({region.remote()});
  expect_exact(region.word());
}

TEST_F(Atomics, AreExactWhileTheRegionMoves) {
  enlist([] { return Peer::spawn(add_remotely); });
  const Region region(device.pd, 2 * kPage);
  aim({region.remote()});
  // With `--memory kernel` there is nothing to wait for.
  const int moves = is_moved(region.data()) ? rounds(10, 500) : 0;
  int moved_back = 0;
  expect_exact(region.word(), [&] {
    for (int move = 0; move < moves; ++move) {
      must(madvise(region.data(), kPage, MADV_NORMAL));
      moved_back += is_moved(region.data()) ? 0 : 1;
      ASSERT_TRUE(eventually([&] { return is_moved(region.data()); }));
    }
  });
  EXPECT_EQ(moved_back > 0, moves > 0);
}

TEST_F(Atomics, AreExactOnAWordUnderTwoRegions) {
  enlist([] { return Peer::spawn(add_remotely); });
  const Region region(device.pd, 2 * kPage);
  // An on-demand region never takes the shared route, so the two are reached in different ways.
  const Owned<ibv_mr> other =
      own(ibv_reg_mr(device.pd, &region.word(kPage), 8, kFullAccess | IBV_ACCESS_ON_DEMAND));
  aim({region.remote(kPage), remote_in(other)});
  expect_exact(region.word(kPage));
}

TEST_F(Atomics, AreExactOnAFileMappedAtDifferentAddresses) {
  const int file = memfd_create("counter", MFD_CLOEXEC);
  must(ftruncate(file, kPage));
  const Pages places((kAdders + 1) * kPage);
  const auto map = [&] {
    return static_cast<uint64_t*>(mmap(places.data() + adders.size() * kPage, kPage,
                                       PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0));
  };
  enlist([&] {
    return Peer::fork([&](const Channel& test) {
      const Device own_device;
      const Pair pair(own_device);
      const Owned<ibv_mr> region = own(ibv_reg_mr(own_device.pd, map(), 8, kFullAccess));
      add_until_told(test, pair.a, remote_in(region));
    });
  });
  expect_exact(*map());
  close(file);
}

TEST_F(Atomics, AreExactFromOtherHosts) {
  enlist([&] { return Peer::spawn(add_remotely, "--host h" + std::to_string(adders.size())); });
  const Region region(device.pd);
  aim({region.remote()});
  expect_exact(region.word());
}

}  // namespace
}  // namespace verbatim::test
