#include "model/host/coherence.h"

#include <gtest/gtest.h>
#include <malloc.h>

#include <map>
#include <numeric>
#include <random>

#include "ib/numbers.h"

namespace verbatim::model::host::coherence_test {

using enum Source;

constexpr trace::Pid kProcess{7};
constexpr trace::ThreadId kAnn{1}, kBob{2}, kCid{3};
constexpr uint64_t kFlag = 0x10000, kCounter = kFlag + 8, kBuffer = 1 << 30, kPage = 4096;

/// An access's site is its offset in the page.
struct Machine : Coherence {
  explicit Machine(const Processor& processor = kIntel) : Coherence(processor) {}

  Cost touch(trace::ThreadId agent, Operation operation, uint64_t address, uint64_t length,
             uint32_t passes = 1) {
    Access run{kProcess, agent, trace::StackId{address % kPage}, address, length, operation};
    if (agent != kNic) {
      run.width = 8;
      run.count = passes * length / 8;
    }
    return access(run);
  }
  Source load(trace::ThreadId agent, uint64_t address, uint64_t length = 8) {
    return touch(agent, Operation::kLoad, address, length).source;
  }
  Source store(trace::ThreadId agent, uint64_t address, uint64_t length = 8) {
    return touch(agent, Operation::kStore, address, length).source;
  }
};

TEST(Coherence, IntelTellsDirtyFromClean) {
  Machine machine;
  EXPECT_EQ(machine.load(kAnn, kFlag), kMemory);
  EXPECT_EQ(machine.store(kAnn, kFlag), kL1);
  EXPECT_EQ(machine.load(kBob, kFlag), kHitm);
  EXPECT_EQ(machine.load(kCid, kFlag), kFwd);
  EXPECT_EQ(machine.load(kAnn, kFlag), kL1);
  EXPECT_EQ(machine.store(kAnn, kFlag), kUpgrade);
  EXPECT_EQ(machine.store(kBob, kFlag), kHitm);
}

TEST(Coherence, ArmSaysPeerForBoth) {
  Machine machine(kArm);
  machine.store(kAnn, kFlag);
  EXPECT_EQ(machine.load(kBob, kFlag), kPeer);
  EXPECT_EQ(machine.load(kCid, kFlag), kPeer);
  EXPECT_EQ(machine.result().bounces.all, 1) << "sharing a clean line is no contention";
}

TEST(Coherence, WhatTheNicWroteIsInTheLastLevelOnlyWithDdio) {
  for (const auto& [processor, fresh] : {std::pair{kIntel, kLastLevel}, {kArm, kMemory}}) {
    Machine machine(processor);
    machine.store(kNic, kFlag);
    EXPECT_EQ(machine.load(kAnn, kFlag), fresh);
    EXPECT_EQ(machine.store(kNic, kFlag), kUpgrade);
    EXPECT_EQ(machine.load(kAnn, kFlag), fresh) << "the NIC has no cache to be snooped";
  }
}

TEST(Coherence, DdioKeepsOnlyTheEndOfALongWrite) {
  Machine machine;
  machine.store(kNic, kBuffer, 2 * kIntel.device_bytes);
  EXPECT_EQ(machine.load(kAnn, kBuffer + kIntel.device_bytes - 8), kMemory);
  EXPECT_EQ(machine.load(kAnn, kBuffer + kIntel.device_bytes), kLastLevel);
}

TEST(Coherence, TheNicTakesAFreshPayloadFromTheCoreOnce) {
  Machine machine;
  machine.store(kAnn, kBuffer, 256);
  machine.load(kNic, kBuffer, 1024);
  machine.load(kNic, kBuffer, 1024);
  const Sharing sharing = machine.result();
  EXPECT_EQ(sharing.nic[raw(kHitm)], 4);
  EXPECT_EQ(sharing.nic[raw(kLastLevel)], 4);
  EXPECT_EQ(sharing.nic[raw(kMemory)], 24);
  EXPECT_EQ(sharing.bounces.falsely, 0);
}

TEST(Coherence, LinesAgeOutOfEachLevel) {
  for (const auto& [bytes, source] : {std::pair{kIntel.l1_bytes / 2, kL1},
                                      {kIntel.l1_bytes, kL2},
                                      {kIntel.l2_bytes, kLastLevel}}) {
    Machine machine;
    machine.store(kAnn, kFlag);
    machine.load(kAnn, kBuffer, bytes);
    EXPECT_EQ(machine.load(kAnn, kFlag), source);
  }
  Machine machine;
  machine.store(kAnn, kFlag);
  machine.load(kAnn, kBuffer, kIntel.l2_bytes);
  EXPECT_EQ(machine.load(kBob, kFlag), kLastLevel) << "it was written back";
  EXPECT_EQ(machine.result().bounces.all, 0);
}

TEST(Coherence, ProcessesAndLostPagesShareNothing) {
  Machine machine;
  machine.store(kAnn, kFlag);
  EXPECT_EQ(machine.access({trace::Pid{8}, kBob, {}, kFlag, 8, Operation::kLoad}).source, kMemory);
  machine.forget(kProcess);
  EXPECT_EQ(machine.load(kBob, kFlag), kMemory);
}

Sharing count_beside_a_flag(trace::ThreadId counting, uint64_t counter) {
  Machine machine;
  machine.store(kAnn, kFlag, 128);
  for (int round = 0; round < 100; ++round) {
    machine.store(kNic, kFlag);
    machine.load(kAnn, kFlag);
    machine.load(counting, counter);
    machine.store(counting, counter);
  }
  return machine.result();
}

TEST(Sharing, ACounterBesideAFlagIsFalseWhicheverThreadCounts) {
  for (const trace::ThreadId counting : {kAnn, kBob}) {
    const ContendedLine line = count_beside_a_flag(counting, kCounter).lines.at(0);
    EXPECT_EQ(line.address, kFlag);
    EXPECT_TRUE(line.involves_nic());
    ASSERT_TRUE(line.bounces.is_false_sharing());
    EXPECT_EQ(line.culprit()->site, trace::StackId{kCounter % kPage});
    EXPECT_EQ(line.culprit()->operation, Operation::kStore);
    EXPECT_EQ(line.culprit()->bytes, 0xff00);
  }
}

TEST(Sharing, APaddedCounterLeavesOnlyTheMessage) {
  for (const trace::ThreadId counting : {kAnn, kBob}) {
    const Sharing sharing = count_beside_a_flag(counting, kFlag + kLineBytes);
    EXPECT_EQ(sharing.lines.at(0).bounces.all, 200);
    EXPECT_EQ(sharing.bounces.falsely, 0);
  }
}

TEST(Sharing, TwoWordsThatAreBothPassedAreTrue) {
  Machine machine;
  for (int round = 0; round < 100; ++round) {
    machine.store(kAnn, kFlag);
    machine.load(kAnn, kCounter);
    machine.store(kBob, kCounter);
    machine.load(kBob, kFlag);
  }
  const Bounces bounces = machine.result().bounces;
  EXPECT_EQ(bounces.all, 199);
  EXPECT_EQ(bounces.falsely, 1) << "until Bob has shown what he reads";
}

TEST(Sharing, ALoopIsInterruptedByWhatHappenedWhileItRan) {
  Machine machine;
  const auto count = [&](trace::ThreadId thread, uint64_t address) {
    return machine.touch(thread, Operation::kStore, address, 8, 1600).bounces;
  };
  count(kAnn, kCounter);
  for (int write = 0; write < 30; ++write) machine.store(kNic, kFlag);
  EXPECT_EQ(count(kAnn, kCounter).falsely, 30);
  EXPECT_EQ(count(kBob, kFlag).all, 1) << "one loop after another need not have overlapped";
  EXPECT_EQ(count(kAnn, kCounter).false_stall_ns, 100 * kIntel.latency_ns(kHitm));
}

TEST(Sharing, ARepeatedDmaCountsEachTimeAndOnlyForItsOwnBytes) {
  constexpr uint64_t kWithin = kBuffer + 64, kPastTheEnd = kBuffer + 3 * 64 + 8;
  Machine machine;
  const auto count = [&](uint64_t address) {
    const Bounces bounces = machine.touch(kAnn, Operation::kStore, address, 8, 1600).bounces;
    return std::pair(bounces.all, bounces.falsely);
  };
  for (const uint64_t address : {kWithin, kPastTheEnd}) count(address);
  for (int read = 0; read < 30; ++read) machine.load(kNic, kBuffer, 3 * 64 + 8);
  EXPECT_EQ(count(kWithin), std::pair(30UL, 0UL));
  EXPECT_EQ(count(kPastTheEnd), std::pair(30UL, 30UL));
}

/// MESIF as textbooks have it, for one line that is never evicted.
Source by_the_book(std::string& states, size_t core, bool writes) {
  const char own = states[core];
  if (own != 'I' && !writes) return kL1;
  const auto someone = [&](const char* any) { return states.find_first_of(any) != states.npos; };
  const Source source = own == 'M' || own == 'E' ? kL1
                        : own != 'I'             ? kUpgrade
                        : someone("M")           ? kHitm
                        : someone("EF")          ? kFwd
                                                 : kMemory;
  for (char& state : states) state = writes || state == 'I' ? 'I' : 'S';
  states[core] = writes ? 'M' : source == kMemory ? 'E' : 'F';
  return source;
}

TEST(Coherence, AgreesWithTheTextbookAndNeverMixesPeerWithTheOthers) {
  std::mt19937 random(1);
  Machine intel;
  Machine arm(kArm);
  std::vector<std::string> lines(200, "IIII");
  for (int step = 0; step < 5000; ++step) {
    const size_t line = random() % lines.size();
    const uint32_t core = random() % 4;
    const bool writes = random() % 4 == 0;
    const auto on = [&](Machine& machine) {
      const Operation operation = writes ? Operation::kStore : Operation::kLoad;
      return machine.touch(trace::ThreadId{core + 1}, operation, line * kLineBytes, 8).source;
    };
    const Source expected = by_the_book(lines[line], core, writes);
    ASSERT_EQ(on(intel), expected) << step;
    ASSERT_EQ(on(arm), is_other_cache(expected) ? kPeer : expected) << step;
  }
}

TEST(Coherence, SamplesStandForTheCounts) {
  Machine machine;
  for (int round = 0; round < 70'000; ++round) {
    machine.store(kAnn, kFlag);
    machine.touch(kBob, Operation::kLoad, kFlag, 8, 1000);
  }
  const Sharing sharing = machine.result();
  std::map<Source, double> estimates;
  for (const Sample& sample : sharing.samples) estimates[sample.source] += sample.period;
  EXPECT_LT(sharing.samples.size(), 70'000);
  for (const Source source : {kL1, kUpgrade, kHitm}) {
    EXPECT_NEAR(estimates[source] / sharing.cores[raw(source)], 1, 0.05) << name_of(source);
  }
}

/// These would not end if they took a step for each line.
TEST(Coherence, TakesAnyRange) {
  constexpr uint64_t kHuge = uint64_t{1} << 60;
  Machine machine;
  machine.store(kAnn, kBuffer);
  machine.store(kNic, 0, kHuge);
  machine.load(kNic, UINT64_MAX - 100, kHuge);
  machine.load(kNic, 0, 0);
  machine.access({kProcess, kBob, {}, 0, kHuge, Operation::kStore});
  const Sharing sharing = machine.result();
  EXPECT_EQ(sharing.nic[raw(kHitm)], 1);
  EXPECT_EQ(std::reduce(sharing.nic.begin(), sharing.nic.end()), kHuge / kLineBytes + 2);
  EXPECT_EQ(std::reduce(sharing.cores.begin(), sharing.cores.end()), kHuge / kLineBytes + 1);
}

TEST(Coherence, FindsOneBadLineAmongEndlessOthersInBoundedMemory) {
  const size_t before = mallinfo2().uordblks;
  Machine machine;
  for (uint64_t round = 0; round < 200'000; ++round) {
    machine.store(kAnn, kBuffer + round * kLineBytes);
    machine.load(kNic, kBuffer + round * kLineBytes);
    if (round < 100'000 || round % 1000 != 0) continue;
    machine.store(kNic, kFlag);
    machine.store(kBob, kCounter);
  }
  EXPECT_LT(mallinfo2().uordblks - before, 32 << 20);
  const ContendedLine worst = machine.result().lines.at(0);
  EXPECT_EQ(worst.address, kFlag);
  EXPECT_EQ(worst.bounces.falsely, 198);
}

}  // namespace verbatim::model::host::coherence_test
