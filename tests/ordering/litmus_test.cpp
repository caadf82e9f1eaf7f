// The litmus tests of docs/ordering.md, each between two processes.

#include <algorithm>
#include <array>
#include <iostream>
#include <thread>

#include "support/rounds.h"
#include "support/seed.h"

namespace verbatim::test {
namespace {

/// Places in a node's memory. Data is the word before the flag.
enum Word : size_t { kX = 0, kY = 64, kData = 128, kFlag = 136, kResult = 192, kSources = 256 };

/// One side of a test, with memory that starts at zero.
class Node {
 public:
  Node(const Device& device, const Channel& channel, bool relaxed, int round)
      : channel_(channel),
        round_(round),
        end_(device),
        loopback_(device),
        memory_(device.pd, kPage, kFullAccess | (relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0)) {
    channel.connect(end_);
    post_receive(end_.qp, end_.memory.sge(0, 0));
    peer_ = channel.exchange(memory_.remote());
  }

  uint64_t load(Word word) const { return std::atomic_ref(memory_.word(word)).load(); }
  void store(Word word, uint64_t value) const { std::atomic_ref(memory_.word(word)) = value; }
  void await(Word word) const {
    ASSERT_TRUE(eventually([&] { return load(word) != 0; }));
  }

  void copy(Word to, Word from) { post(Work::write(memory_.sge(from, 8), peer_ + to)); }
  void write(Word to, uint64_t value, uint32_t words = 1, unsigned flags = 0) {
    const size_t source = kSources + 64 * posted_;
    std::fill_n(&memory_.word(source), words, value);
    post(Work::write(memory_.sge(source, 8 * words), peer_ + to).with(flags));
  }
  void read(Word from) { post(Work::read(result(), peer_ + from)); }
  void add(Word word) { post(Work::fetch_add(result(), peer_ + word, 1)); }
  void swap_zero(Word word, uint64_t to) {
    post(Work::compare_swap(result(), peer_ + word, 0, to));
  }
  /// On its own memory, through its own adapter.
  uint64_t swap_own_zero(Word word, uint64_t to) const {
    EXPECT_EQ(loopback_.a.run(Work::compare_swap(result(), memory_.remote(word), 0, to)),
              IBV_WC_SUCCESS);
    return load(kResult);
  }
  void send() { post(Work(IBV_WR_SEND)); }
  void receive() const { await_success(end_.receive_cq); }

  void wait_for_one() {
    await_success(end_.send_cq);
    ++completed_;
  }
  /// Waits for all, and gives what a Read or an atomic fetched.
  uint64_t wait() {
    while (completed_ < posted_) wait_for_one();
    return load(kResult);
  }
  uint64_t fetch(Word word) {
    read(word);
    return wait();
  }

  void meet() const { channel_.meet(); }
  /// For a time that differs from round to round, and from side to side.
  void dawdle(int side) const {
    std::this_thread::sleep_for(
        std::chrono::microseconds(round_ % 2 == side ? round_ % 16 * 20 : 0));
  }

 private:
  ibv_sge result() const { return memory_.sge(kResult, 8); }
  void post(Work work) {
    work.post(end_.qp);
    ++posted_;
  }

  const Channel& channel_;
  int round_;
  Endpoint end_;
  Pair loopback_;
  Region memory_;
  Remote peer_{};
  size_t posted_ = 0;
  size_t completed_ = 0;
};

/// Each side says whether it saw its half of the outcome.
struct Litmus {
  using Side = bool (*)(Node&);
  enum Verdict : uint8_t { kForbidden, kAllowed };

  const char* name;
  Verdict verdict;
  Side left;
  Side right = [](Node&) { return true; };
  bool relaxed = false;
  int rounds = 1;
};

bool source_changed_after_polling(Node& node, int posts, int polls) {
  for (int i = 0; i < posts; ++i) node.copy(kY, kX);
  for (int i = 0; i < polls; ++i) node.wait_for_one();
  node.store(kX, 1);
  return node.fetch(kY) == 1;
}

template <bool kFlushes>
bool writes_then_loads_zero(Node& node) {
  node.write(kX, 1);
  if (kFlushes) node.read(kX);
  node.wait();
  return node.load(kX) == 0;
}

bool answers_y_with_x(Node& node) {
  node.await(kY);
  node.store(kX, 1);
  return true;
}

bool swaps_x(Node& node) {
  node.dawdle(0);
  const bool swapped = node.swap_own_zero(kX, 2) == 0;
  node.meet();
  return swapped && node.load(kX) == 2;
}

template <unsigned kFlags>
bool reads_own_later_write(Node& node) {
  node.read(kX);
  node.write(kX, 1, 1, kFlags);
  return node.wait() == 1;
}

bool writes_twice_and_sends(Node& node) {
  node.write(kX, 1);
  node.write(kX, 2);
  node.send();
  return true;
}

bool receives_first_write(Node& node) {
  node.receive();
  return node.load(kX) != 2;
}

bool writes_data_then_flag(Node& node) {
  node.write(kData, 1);
  node.write(kFlag, 1);
  return true;
}

bool finds_data_stale(Node& node) {
  node.await(kFlag);
  return node.load(kData) == 0;
}

using enum Litmus::Verdict;

constexpr auto kLitmusTests = std::to_array<Litmus>({
    {"1", kAllowed, [](Node& node) { return source_changed_after_polling(node, 1, 0); }},
    {"2", kForbidden, [](Node& node) { return source_changed_after_polling(node, 1, 1); }},
    {"3", kAllowed, [](Node& node) { return source_changed_after_polling(node, 2, 1); }},
    {"4", kAllowed, writes_then_loads_zero<false>, writes_then_loads_zero<false>},
    {"5", kForbidden, writes_then_loads_zero<true>, writes_then_loads_zero<true>},
    {"6", kAllowed,
     [](Node& node) {
       node.read(kX);
       node.write(kY, 1);
       return node.wait() == 1;
     },
     answers_y_with_x},
    {"7", kForbidden,
     [](Node& node) {
       node.swap_zero(kX, 2);
       node.write(kY, 1);
       return node.wait() == 1;
     },
     answers_y_with_x},
    {.name = "8, with a store",
     .verdict = kAllowed,
     .left =
         [](Node& node) {
           node.dawdle(0);
           node.swap_zero(kX, 2);
           node.wait();
           node.meet();
           return true;
         },
     .right =
         [](Node& node) {
           node.dawdle(1);
           node.store(kX, 1);
           node.meet();
           return node.load(kX) == 2;
         },
     .rounds = 4},
    {.name = "8, with a Write",
     .verdict = kAllowed,
     .left = swaps_x,
     .right =
         [](Node& node) {
           node.dawdle(1);
           node.write(kX, 1);
           node.fetch(kX);
           node.meet();
           return true;
         },
     .rounds = 4},
    {.name = "9",
     .verdict = kForbidden,
     .left = [](Node& node) { return node.swap_own_zero(kX, 1) == 0; },
     .right =
         [](Node& node) {
           node.swap_zero(kX, 2);
           return node.wait() == 0;
         },
     .rounds = 4},
    {"10", kAllowed, reads_own_later_write<0>},
    {"10, fenced", kForbidden, reads_own_later_write<IBV_SEND_FENCE>},
    {"11", kForbidden,
     [](Node& node) {
       node.write(kX, 1);
       return node.fetch(kX) == 0;
     }},
    {"12", kForbidden, writes_twice_and_sends, receives_first_write},
    {"12, relaxed", kAllowed, writes_twice_and_sends, receives_first_write, true},
    {"13", kAllowed,
     [](Node& node) {
       node.write(kData, 1, 2);
       return true;
     },
     finds_data_stale},
    {"14", kForbidden,
     [](Node& node) {
       node.write(kData, 1);
       node.add(kFlag);
       return true;
     },
     finds_data_stale},
    {"15", kForbidden, writes_data_then_flag, finds_data_stale},
    {"15, relaxed", kAllowed, writes_data_then_flag, finds_data_stale, true},
});

using Sightings = std::array<int, kLitmusTests.size()>;

Sightings play(const Channel& other, Litmus::Side Litmus::*side, int first_round) {
  const Device device;
  Sightings sightings{};
  for (size_t index = 0; index < kLitmusTests.size(); ++index) {
    const Litmus& test = kLitmusTests[index];
    for (int round = 0; round < test.rounds; ++round) {
      Node node(device, other, test.relaxed, first_round + round);
      other.meet();
      const bool ours = (test.*side)(node);
      node.wait();
      if (other.exchange(ours) && ours) ++sightings[index];
    }
  }
  return sightings;
}

Sightings run_all(std::optional<int> seed) {
  const Peer runner = spawn_with_seed(seed, [](const Channel& test) {
    const int first_round = test.receive<int>();
    const Peer right =
        Peer::fork([=](const Channel& left) { play(left, &Litmus::right, first_round); });
    test.send(play(right, &Litmus::left, first_round));
  });
  runner.send(4 * seed.value_or(0));
  return runner.receive<Sightings>();
}

TEST(LitmusTests, ShowEachAllowedOutcomeAndNoForbiddenOne) {
  // Some outcomes need the two sides to meet in time, which takes more seeds on a busy machine.
  constexpr int kMostSeeds = 1000;
  Sightings total{};
  const auto any_unseen = [&] {
    for (size_t index = 0; index < total.size(); ++index) {
      if (kLitmusTests[index].verdict == kAllowed && total[index] == 0) return true;
    }
    return false;
  };
  int seed = 0;
  for (; seed < rounds(6, 300) || (any_unseen() && seed < kMostSeeds); ++seed) {
    const Sightings sightings = run_all(seed);
    for (size_t index = 0; index < total.size(); ++index) {
      ASSERT_FALSE(kLitmusTests[index].verdict == kForbidden && sightings[index] > 0)
          << "test " << kLitmusTests[index].name << " with seed " << seed;
      total[index] += sightings[index];
    }
  }
  EXPECT_FALSE(any_unseen());
  for (size_t index = 0; index < total.size(); ++index) {
    std::cout << "test " << kLitmusTests[index].name << ": seen in " << total[index] << " of "
              << seed * kLitmusTests[index].rounds << " runs\n";
  }
}

TEST(LitmusTests, ShowNoForbiddenOutcomeOnTheOrdinaryNic) {
  const Sightings sightings = run_all(std::nullopt);
  for (size_t index = 0; index < sightings.size(); ++index) {
    EXPECT_FALSE(kLitmusTests[index].verdict == kForbidden && sightings[index] > 0)
        << "test " << kLitmusTests[index].name;
  }
}

/// Test 16. Only a processor's store buffer can show it, so the two sides must meet within
/// nanoseconds, and nothing may complete between the Write and the Read.
TEST(LitmusTests, AReadDoesNotPassAWriteOnTheOrdinaryNic) {
  const Peer runner = spawn_with_seed(std::nullopt, [](const Channel& test) {
    constexpr uint64_t kRounds = 100'000;
    const Device device;
    const Region words(device.pd, kPage, kFullAccess);
    const std::array pairs{Pair(device), Pair(device)};
    std::array<std::atomic<uint64_t>, 2> reached{};
    std::array<std::vector<uint64_t>, 2> seen;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
    const auto play_side = [&](size_t side) {
      const Endpoint& end = pairs[side].a;
      // The Write spans two lines, since only its first is asked for in advance.
      const auto place = [&](size_t whose) { return words.remote(512 * whose + 56); };
      Work write = Work::write(end.memory.sge(0, 16), place(side)).unsignaled();
      Work read = Work::read(end.memory.sge(kResult, 8), place(1 - side) + 8);
      write.wr.next = read.request();
      for (uint64_t round = 1; round <= kRounds && std::chrono::steady_clock::now() < deadline;
           ++round) {
        end.memory.word(8) = reached[side] = round;
        while (reached[1 - side] < round) continue;
        write.post(end.qp);
        await_success(end.send_cq);
        seen[side].push_back(end.memory.word(kResult));
      }
      reached[side] = UINT64_MAX;
    };
    std::thread other(play_side, 1);
    play_side(0);
    other.join();
    int neither_saw = 0;
    for (size_t index = 0; index < std::min(seen[0].size(), seen[1].size()); ++index) {
      neither_saw += seen[0][index] <= index && seen[1][index] <= index ? 1 : 0;
    }
    test.send(neither_saw);
  });
  EXPECT_EQ(runner.receive<int>(), 0);
}

}  // namespace
}  // namespace verbatim::test
