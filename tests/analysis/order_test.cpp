// Orders of events that real programs meet only now and then.

#include <gtest/gtest.h>

#include "analysis/story.h"

namespace verbatim::check::order_test {

using enum Story::Who;
using Names = Story::Names;

constexpr Range kData{1000, 100};
constexpr Range kFlag{2000, 8};
constexpr Range kResult{3000, 8};

TEST(Findings, HaveTheCommonBytesAndBothPlacesAndFoldRepeats) {
  Story story;
  story.write(kData, 1, 71);
  for (int i = 0; i < 5; ++i) story.store(kClient, {1099, 20}, 72);
  const std::vector<Finding> findings = story.findings();
  ASSERT_EQ(findings.size(), 2);
  EXPECT_EQ(findings[0].count + findings[1].count, 5);
  EXPECT_EQ((Range{findings[0].address, findings[0].length}), (Range{1099, 1}));
  EXPECT_EQ(findings[0].stacks.at(0).frames.at(0).offset, 72);
  EXPECT_EQ(findings[0].stacks.at(1).frames.at(0).offset, 71);
}

TEST(Publication, ARaceIsFoundWhicheverCameFirst) {
  for (const bool load_first : {false, true}) {
    Story story;
    if (load_first) story.load(kServer, kData);
    story.write(kData);
    if (!load_first) story.load(kServer, kData);
    EXPECT_EQ(story.verdict(), Names{"unpublished-write"});
  }
}

TEST(Publication, OnlyTheSameQpPublishes) {
  for (const uint32_t qp : {1, 3}) {
    Story story;
    story.write(kData);
    story.notify(qp);
    story.load(kServer, kData);
    EXPECT_EQ(story.verdict(), qp == 1 ? Names{} : Names{"unpublished-write"});
  }
}

TEST(Publication, AFlagThatIsThereAtTheFirstLookIsStillAFlag) {
  for (const uint32_t access : {0, int{IBV_ACCESS_RELAXED_ORDERING}}) {
    Story story(access);
    story.write(kData);
    story.write(kFlag);
    story.load(kServer, kFlag);
    story.load(kServer, kData);
    EXPECT_EQ(story.verdict(), Names{access != 0 ? "polled-write-flag" : "polled-write-flag?"});
  }
  Story story;
  story.write(kData);
  story.load(kServer, {1092, 8});
  story.load(kServer, {1000, 92});
  EXPECT_EQ(story.verdict(), Names{"in-message-order"});
}

TEST(Publication, TheFirstTurnOfALoopOverTheDataIsNoFlag) {
  Story story;
  story.write(kData);
  story.load(kServer, {1000, 1}, 50);
  story.load(kServer, {1001, 99}, 50);
  EXPECT_EQ(story.verdict(), Names{"unpublished-write"});
}

TEST(Publication, PollingAloneIsNoFindingEvenWithItsFirstTurnPeeled) {
  Story story;
  story.load(kServer, kFlag);
  story.write(kFlag);
  story.load(kServer, kFlag);
  story.store(kServer, kFlag);
  EXPECT_EQ(story.verdict(), Names{});
}

TEST(Publication, APlaceThatSpinsLaterWasPollingAllAlong) {
  for (const bool spins : {false, true}) {
    Story story;
    story.write(kData);
    story.load(kServer, {1092, 8}, 50);
    if (spins) story.spin(kServer, 1092, 50);
    EXPECT_EQ(story.verdict(), spins ? Names{} : Names{"unpublished-write"});
  }
}

TEST(Publication, ACreditThatIsLookedAtOnceIsANoteWhicheverCameFirst) {
  for (const bool load_first : {false, true}) {
    Story story;
    if (load_first) story.load(kServer, kFlag);
    story.write(kFlag);
    if (!load_first) story.load(kServer, kFlag);
    EXPECT_EQ(story.verdict(), Names{"unpublished-write?"});
  }
}

TEST(Publication, APeekAtAMessageIsANoteIfTheProgramThenWaitsForIt) {
  for (const bool peek_first : {false, true}) {
    for (const bool waits : {false, true}) {
      Story story;
      if (peek_first) story.test(kServer, kData.start);
      story.write(kData);
      if (!peek_first) story.test(kServer, kData.start);
      if (waits) story.notify(), story.load(kServer, kData);
      EXPECT_EQ(story.verdict(), Names{waits ? "unpublished-write?" : "unpublished-write"});
    }
  }
}

TEST(Publication, AWordThatAnAtomicUpdatedVouchesOnlyForEarlierWrites) {
  for (const bool write_first : {false, true}) {
    Story story;
    if (write_first) story.write(kData);
    story.post({Opcode::kFetchAdd, kResult, kFlag.start});
    if (!write_first) story.write(kData);
    story.spin(kServer, kFlag.start);
    story.load(kServer, kData);
    EXPECT_EQ(story.verdict(), write_first ? Names{} : Names{"unpublished-write"});
  }
}

TEST(Publication, ALockTakenByAtomicsPassesItOn) {
  Story story;
  story.write(kData);
  story.post({Opcode::kCompareSwap, kResult, kFlag.start});
  story.post({Opcode::kCompareSwap, {4000, 8}, kFlag.start, IBV_SEND_SIGNALED, 3});
  story.wait(kClient, 3);
  story.write(kData, 3);
  EXPECT_EQ(story.verdict(), Names{});
}

TEST(Publication, ACreditThatIsReadOrdersTheNextWrite) {
  for (const bool reads_credit : {false, true}) {
    Story story;
    story.load(kServer, kData);
    story.store(kServer, kFlag);
    story.post({Opcode::kRead, kResult, reads_credit ? kFlag.start : 0});
    story.wait();
    story.write(kData);
    EXPECT_EQ(story.verdict(), reads_credit ? Names{} : Names{"unpublished-write"});
  }
}

TEST(Publication, DestroyingTheTargetQpEndsItsWritesWhicheverEndGoesFirst) {
  for (const bool writer_first : {false, true}) {
    Story story;
    story.write(kData);
    story.wait();
    if (writer_first) story.tell(kClient, trace::QpDestroyed{QpNumber{1}});
    story.tell(kServer, trace::QpDestroyed{QpNumber{2}});
    story.load(kServer, kData);
    EXPECT_EQ(story.verdict(), Names{});
  }
}

TEST(Progress, ThreadsThatShareAClockEachKnowWhatTheySaw) {
  for (const uint64_t sequence : {4, 6}) {
    Progress progress;
    progress.witness({Agent{1}, 10}, 5);
    progress.witness({Agent{1}, 7}, sequence);
    Clock second;
    second.include({Agent{1}, 7});
    EXPECT_TRUE(progress.known(second, 4));
    EXPECT_FALSE(progress.known(second, 7));
    EXPECT_FALSE(progress.known({}, 4));
  }
}

TEST(Buffers, InlineDataMayComeFromARegionThatIsGone) {
  Story story;
  story.post({Opcode::kRead, kData, 0});
  story.tell(kClient, trace::QpModified{.qp = QpNumber{1}, .state = IBV_QPS_ERR});
  story.tell(kClient, trace::Deregistered{RKey{kClient + 1}});
  story.post({Opcode::kWrite, kData, 5000, IBV_SEND_INLINE, 3});
  EXPECT_EQ(story.verdict(), Names{});
}

TEST(Buffers, AnotherThreadsPollCountsOnlyOnceItSaysSo) {
  for (const bool says_after : {false, true}) {
    Story story;
    story.write(kData);
    if (!says_after) story.signal(kHelper, kClient);
    story.wait(kHelper);
    if (says_after) story.signal(kHelper, kClient);
    story.store(kClient, kData);
    EXPECT_EQ(story.verdict(), says_after ? Names{} : Names{"buffer-in-flight"});
  }
}

TEST(Buffers, InlineDataCannotWaitForAFence) {
  for (const uint8_t inlined : {0, int{IBV_SEND_INLINE}}) {
    Story story;
    story.post({Opcode::kRead, kData, 0});
    story.post({Opcode::kWrite, kData, 5000, static_cast<uint8_t>(IBV_SEND_FENCE | inlined)});
    EXPECT_EQ(story.verdict(), inlined != 0 ? Names{"buffer-in-flight"} : Names{});
  }
}

TEST(Buffers, TheExcessOfAReceiveIsANoteUntilAMessageReachesIt) {
  for (const uint64_t length : {90, 91}) {
    Story story;
    const ibv_sge buffer{kData.start, kData.length, kServer};
    story.tell(kServer, trace::ReceivePosted{0, trace::ObjectId{2}, 0}, {&buffer, 1});
    story.store(kServer, {kData.start + 90, 8});
    story.post({Opcode::kSend, {0, length}});
    EXPECT_EQ(story.verdict().contains("buffer-in-flight"), length == 91);
  }
}

TEST(Buffers, ManySendsDoNotHideAReceive) {
  Story story;
  const ibv_sge buffer{kData.start, kData.length, kClient};
  story.tell(kClient, trace::ReceivePosted{0, trace::ObjectId{1}, 0}, {&buffer, 1});
  for (uint32_t qp = 100; qp < 120; ++qp) {
    story.tell(kClient, trace::QpCreated{QpNumber{qp}, trace::ObjectId{qp}});
    story.tell(kClient, trace::SendPosted{.qp = QpNumber{qp}, .opcode = Opcode::kSend},
               {&buffer, 1});
  }
  story.load(kClient, kData);
  EXPECT_TRUE(story.verdict().contains("buffer-in-flight"));
}

TEST(Regions, ARefusalMayComeBeforeTheDeregistrationThatCausedIt) {
  Story story;
  story.write(kData);
  story.tell(kClient, trace::Refused{QpNumber{1}, {}, 1, trace::Refused::kLocalAccess});
  story.tell(kClient, trace::Completed{QpNumber{1}, 1, false, IBV_WC_LOC_PROT_ERR});
  story.tell(kClient, trace::Deregistered{RKey{kClient + 1}});
  EXPECT_EQ(story.verdict(), Names{"use-after-dereg"});
}

TEST(Fences, ASendMayReleaseABufferThatIsStillBeingRead) {
  for (const bool waits : {false, true}) {
    Story story;
    story.post({Opcode::kRead, kData, kData.start});
    if (waits) story.wait();
    story.notify();
    story.store(kServer, kData);
    EXPECT_EQ(story.verdict(), waits ? Names{} : Names{"missing-fence"});
  }
}

TEST(Overlaps, RelaxedWritesOfOneQpCountOnceTheyAreRead) {
  for (const bool reads : {false, true}) {
    Story story(IBV_ACCESS_RELAXED_ORDERING);
    story.write(kData);
    story.write(kData);
    story.notify();
    if (reads) story.load(kServer, kData);
    EXPECT_EQ(story.verdict(), reads ? Names{"overlapping-writes"} : Names{});
  }
}

TEST(Atomics, RaceWithTheCpuEitherWayRoundUnlessTheyAreGlobal) {
  for (const bool global : {false, true}) {
    for (const bool store_first : {false, true}) {
      Story story(0, global);
      if (store_first) story.store(kServer, kFlag);
      story.post({Opcode::kFetchAdd, kResult, kFlag.start});
      if (!store_first) story.store(kServer, kFlag);
      EXPECT_EQ(story.verdict(), global ? Names{} : Names{"mixed-atomics"});
    }
  }
}

TEST(Atomics, AWordMayBeResetOnceItHasBeenSeen) {
  Story story;
  story.post({Opcode::kFetchAdd, kResult, kFlag.start});
  story.load(kServer, kFlag);
  story.store(kServer, kFlag);
  EXPECT_EQ(story.verdict(), Names{});
}

TEST(Events, AWaitThatSomethingElseEndsIsANote) {
  for (const bool woken : {false, true}) {
    Story story;
    story.tell(kClient, trace::Completed{QpNumber{1}});
    story.tell(kClient, trace::Armed{Story::kCq, false, true});
    story.tell(kClient, trace::AwaitingEvent{Story::kChannel, true});
    if (woken) {
      story.tell(kClient, trace::Completed{QpNumber{1}});
      story.tell(kClient, trace::EventTaken{Story::kCq});
      story.tell(kClient, trace::EventsAcknowledged{Story::kCq, 1});
    }
    EXPECT_EQ(story.verdict(), Names{woken ? "missed-event?" : "missed-event"});
  }
}

TEST(Events, ASleepThatHasTimedOutMissesNoLaterCompletion) {
  Story story;
  story.tell(kClient, trace::Armed{Story::kCq});
  story.tell(kClient, trace::Sleeping{raw(Story::kChannel)});
  story.tell(kClient, trace::Completed{QpNumber{1}});
  story.tell(kClient, trace::Armed{Story::kCq, false, true});
  story.wait();
  EXPECT_EQ(story.verdict(), Names{});
}

TEST(Events, CompletionsThatWentWithTheirQpAreNotMissed) {
  for (const bool destroys : {false, true}) {
    Story story;
    story.tell(kClient, trace::Completed{QpNumber{3}});
    if (destroys) story.tell(kClient, trace::QpDestroyed{QpNumber{3}});
    story.write(kData);
    story.tell(kClient, trace::Completed{QpNumber{1}, 1});
    story.tell(kClient, trace::Armed{Story::kCq, false, true});
    story.wait();
    story.tell(kClient, trace::AwaitingEvent{Story::kChannel, true});
    EXPECT_EQ(story.verdict(), destroys ? Names{} : Names{"missed-event"});
  }
}

TEST(Events, AThreadThatWasCancelledWaitsNoMore) {
  Story story;
  story.tell(kHelper, trace::Armed{Story::kCq});
  story.tell(kHelper, trace::AwaitingEvent{Story::kChannel, true});
  story.tell(kHelper, trace::ThreadEnded{});
  story.tell(kClient, trace::Completed{QpNumber{1}});
  story.tell(kClient, trace::EventTaken{Story::kCq});
  story.tell(kClient, trace::EventsAcknowledged{Story::kCq, 1});
  EXPECT_EQ(story.verdict(), Names{});
}

TEST(Stream, NothingIsConcludedOnceEventsAreLost) {
  Story story;
  story.write(kData);
  story.tell(kClient, trace::EventsLost{});
  story.store(kClient, kData);
  EXPECT_TRUE(story.analyser.has_lost_events());
  EXPECT_EQ(story.verdict(), Names{});
}

}  // namespace verbatim::check::order_test
