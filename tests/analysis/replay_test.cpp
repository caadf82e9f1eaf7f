// A trace's packing, its recorder, and the pace at which it is replayed.

#include "model/replay/replay.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "model/nic/model.h"
#include "model/nic/nic_file.h"
#include "model/replay/index.h"
#include "os/mapping.h"
#include "profile/script.h"
#include "recording/recorder.h"

namespace verbatim::script {
namespace {

using model::replay::Replay;

constexpr uint32_t kRounds = 2000;

Replay replayed(Script& story, model::replay::Tally* tally = nullptr) {
  const std::string packed = story.packed();
  return play(
      [&](recording::Consumer consume) { recording::unpack_events(packed, 2, consume); }, kRun,
      {model::load_nic("cx5"), model::host::kIntel, model::replay::Adapters::kPerProcess}, tally);
}

model::Profile tallied(Script& story) {
  model::replay::Tally tally(2);
  replayed(story, &tally);
  model::Profile profile;
  tally.write_to(profile);
  return profile;
}

/// By Little's law.
double in_flight(const Replay& replay) {
  return double(replay.totals.latency) / double(replay.duration);
}

TEST(Packing, GivesBackWhatItWasGiven) {
  std::mt19937_64 random(1);
  const auto any = [&] { return random() >> random() % 64; };
  std::vector<std::pair<trace::SendPosted, ibv_sge>> posts(5000);
  recording::EventPacker packer;
  for (auto& [post, sge] : posts) {
    post = {.remote = RemoteAddress{any()}, .rkey = RKey(any()), .slot = trace::Slot(any())};
    sge = {any(), uint32_t(any()), uint32_t(any())};
    packer.add({.body = post, .sges = {&sge, 1}});
    packer.add({.body = trace::Released{}});
  }
  auto next = posts.begin();
  recording::unpack_events(packer.take(), 1, [&](const trace::Event& event) {
    const auto& [post, sge] = *next++;
    const auto& got = std::get<trace::SendPosted>(event.body);
    ASSERT_TRUE(got.remote == post.remote && got.rkey == post.rkey && got.slot == post.slot);
    ASSERT_EQ(std::memcmp(event.sges.data(), &sge, sizeof sge), 0);
  });
  EXPECT_EQ(next, posts.end());
}

TEST(Index, FindsWhatAMapFinds) {
  std::mt19937 random(1);
  std::vector<RKey> keys{RKey{}};
  while (keys.size() < 60) keys.push_back(RKey(random()));
  model::replay::Index<RKey, int> index;
  std::map<RKey, int> expected;
  for (int turn = 1; turn < 3000; ++turn) {
    const RKey key = keys[random() % keys.size()];
    if (turn % 500 == 0) {
      index.erase_if([](int value) { return value % 2 == 0; });
      std::erase_if(expected, [](const auto& entry) { return entry.second % 2 == 0; });
    } else if (random() % 2 == 0) {
      index[key] = expected[key] = turn;
    } else {
      index.erase(key);
      expected.erase(key);
    }
    for (const RKey each : keys) {
      const int* found = index.find(each);
      ASSERT_EQ(found != nullptr ? *found : 0, expected.contains(each) ? expected[each] : 0)
          << turn;
    }
  }
}

/// The kinds of event in a trace that starts after the story.
std::vector<size_t> told_late(Script& story) {
  recording::Recorder recorder;
  recording::unpack_events(story.packed(), 2,
                           [&](const trace::Event& event) { recorder.handle(event); });

  const os::Fd file = os::create_memory_file("trace", 0);
  recording::write_heading(file, {});
  recorder.start(kRun, file.duplicate());
  EXPECT_EQ(recorder.stop(kRun), "");
  recording::write_end(file, std::vector<recording::Stack>(1));
  std::vector<size_t> kinds;
  recording::TraceFile("/proc/self/fd/" + std::to_string(file.get()))
      .for_each_event([&](const trace::Event& event) { kinds.push_back(event.body.index()); });
  return kinds;
}

TEST(Recorder, TellsALateTraceOfWhatStillLives) {
  Script story;
  story.post(kClient, Opcode::kWrite);
  story.tell(kClient, trace::Deregistered{RKey{kClient}});
  story.tell(kServer, trace::ProcessEnded{});
  std::vector<size_t> living;
  for (const trace::Body& body : std::initializer_list<trace::Body>{
           trace::ProcessObserved{}, trace::DeviceOpened{}, trace::CqCreated{}, trace::QpCreated{},
           trace::QpModified{}}) {
    living.push_back(body.index());
  }
  EXPECT_EQ(told_late(story), living);
}

TEST(Recorder, ForgetsWhatAProcessHadBeforeExec) {
  Script story;
  for (const Who who : {kClient, kServer}) story.tell(who, trace::ProcessObserved{});
  EXPECT_EQ(told_late(story), std::vector(2, trace::Body(trace::ProcessObserved{}).index()));
}

TEST(Recorder, SaysWhyATraceCouldNotBeWritten) {
  recording::Recorder recorder;
  recorder.start(kRun, os::open_file("/dev/full", O_WRONLY));
  EXPECT_EQ(recorder.stop(kRun), "cannot write the trace: No space left on device");
}

TEST(Replay, KeepsAsManyInFlightAsTheProgramDid) {
  for (const trace::Slot window : {1, 2, 8}) {
    Script story;
    for (uint32_t posted = 1; posted <= kRounds; ++posted) {
      story.post(kClient, Opcode::kRead);
      if (posted >= window) story.await_sends(kClient, window - 1);
    }
    EXPECT_NEAR(in_flight(replayed(story)), window, 0.1 * window);
  }
}

TEST(Replay, TakesAnAnswerForACompletion) {
  Script story;
  for (uint32_t round = 0; round < kRounds; ++round) {
    for (const Who who : {kClient, kServer}) {
      story.receive(other_than(who));
      story.post(who, Opcode::kSend, 0);
      story.await_receive(other_than(who));
    }
  }
  const Replay replay = replayed(story);
  EXPECT_EQ(replay.requests, 2 * kRounds);
  EXPECT_NEAR(in_flight(replay), 2, 0.2);
}

TEST(Replay, CountsAScatterListAsOneRequest) {
  Script story;
  story.post(kClient, Opcode::kWrite, IBV_SEND_SIGNALED, 3);
  const model::Profile profile = tallied(story);
  EXPECT_EQ(profile.sites.at(0).requests, 1U);
  EXPECT_EQ(profile.sites.at(0).bytes, 24U);
}

TEST(Replay, CountsOnlyTheRegionsThatCarriedTraffic) {
  Script story;
  story.post(kClient, Opcode::kWrite);
  for (int round = 0; round < 5; ++round) story.reregister(kClient);
  const model::Profile profile = tallied(story);
  EXPECT_EQ(std::pair(profile.region_count, profile.clears), std::pair(2UL, 5UL));
}

TEST(Replay, TellsTheEndsOfALoopbackApartThoughTheyShareARegion) {
  constexpr QpNumber kOther{9};
  Script story;
  story.tell(kClient, trace::QpCreated{.qp = kOther, .transport = Transport::kRc});
  story.tell(kClient, trace::QpModified{qp_of(kClient), kOther, 0, IBV_QPS_RTS});
  story.tell(kClient,
             trace::SendPosted{0, RemoteAddress{kBuffer}, RKey{kClient}, qp_of(kClient), 8, 0, 0,
                               Opcode::kWrite},
             std::array{ibv_sge{kBuffer, 8, kClient}});
  std::map<QpNumber, uint64_t> lookups;
  for (const auto& qp : tallied(story).qps) lookups[qp.number] = qp.lookups.total();
  // Each end has its QPC, the MPT and the MTT, and the acknowledgement takes the QPC again.
  EXPECT_EQ(lookups, (std::map<QpNumber, uint64_t>{{qp_of(kClient), 4}, {kOther, 3}}));
}

TEST(Replay, RefusesMoreWorkThanItsClockHolds) {
  Script story;
  story.post(kClient, Opcode::kWrite);
  story.reregister(kClient);
  for (int round = 0; round < 100; ++round) {
    story.tell(kClient, trace::Registered{.length = uint64_t{1} << 47});
  }
  EXPECT_THROW(replayed(story), Error);
}

TEST(Replay, ClearsOnlyBetweenRequestsAndReusesTheirNumbers) {
  constexpr uint32_t kMany = 4 * model::NicModel::kLookahead;
  Script story;
  story.reregister(kClient);
  for (uint32_t round = 0; round < kMany; ++round) {
    if (round > 0) story.reregister(kClient);
    story.post(kClient, Opcode::kWrite);
    story.await_sends(kClient);
  }
  story.tell(kClient, trace::Deregistered{RKey{kClient}});
  model::replay::Tally tally(2);
  const Replay replay = replayed(story, &tally);
  model::Profile profile;
  tally.write_to(profile);
  EXPECT_EQ(profile.clears, kMany - 1);
  // A number that came back before its Clear would hit. The server's region misses once.
  EXPECT_EQ(replay.totals.cache(model::ContextType::kMpt).misses, kMany + 1);
  EXPECT_LE(profile.timeline.size(), 256U);
}

}  // namespace
}  // namespace verbatim::script
