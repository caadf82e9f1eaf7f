// The NIC timing model, against answers that can be worked out by hand.

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "model/nic/calendar.h"
#include "model/nic/nic_file.h"
#include "model/nic/servers.h"
#include "model/sim/workload.h"

namespace verbatim::model::timing_test {

constexpr ContextType kQpc = ContextType::kQpc;
constexpr ContextType kMpt = ContextType::kMpt;
constexpr ContextType kMtt = ContextType::kMtt;
using Changes = std::map<std::string, std::string>;

/// Only the latencies take time: 500 ns for a PCIe read, 200 for a write and 300 for the link.
NicSpec ideal_nic(const Changes& changes = {}) {
  NicSpec nic = load_nic("cx5");
  const Parameters all = parameters_of(nic);
  for (const Parameter& one : all) {
    if (one.name.ends_with("_ns")) one.set(one.name == "pcie.read_ns" ? "500" : "0");
    if (one.name.ends_with("gbps")) one.set("100000");
    if (one.name.ends_with("slots") || one.name.ends_with("sets")) one.set("1024");
  }
  nic.pcie = {nic.pcie.gbps, 500, 200, 50'000, 256, 512};
  nic.link = {nic.link.gbps, 300, 4096, 36};
  for (const auto& [name, value] : changes) all.set(name, value);
  return nic;
}

Simulation simulate(const Changes& changes, Workload workload) {
  if (workload.requests == 0) workload.requests = 20'000;
  workload.settle();
  Simulation simulation{ideal_nic(changes), workload};
  simulation.run();
  return simulation;
}

Request read_of(uint32_t qp, uint32_t region = 0) {
  return {.local = {.region = RegionId{0}, .qp = QpId{qp}},
          .remote = {.region = RegionId{region}, .qp = QpId{qp}, .adapter = AdapterId{1}},
          .bytes = 8,
          .opcode = Opcode::kRead};
}

/// Gives each adapter more objects than any test names.
void furnish(NicModel& model, uint16_t adapters) {
  for (uint16_t adapter = 0; adapter < adapters; ++adapter) {
    for (const ContextType type : {kQpc, ContextType::kCqc, kMpt}) {
      model.introduce(AdapterId{adapter}, type, 99);
    }
  }
}

CacheTotals responders(const Totals& totals, ContextType type) {
  return totals.adapters[1].caches[raw(type)];
}

struct Log : Observer {
  void looked_up(const Request& request, const Lookup& lookup) override {
    lookups.push_back(lookup);
    if (lookup.type == kMtt && lookup.end == &request.remote) remote_lines.insert(lookup.line);
  }
  void cleared(const Change&, Picoseconds begin, Picoseconds end) override {
    clears.push_back(end - begin);
  }
  void locked(const Request&, Picoseconds wait) override { lock_wait += wait; }
  void finished(const Request& request, Picoseconds posted, Picoseconds at) override {
    done.push_back(request);
    latency_ns = double(at - posted) / kNanosecond;
  }

  std::vector<Lookup> lookups;
  std::set<uint32_t> remote_lines;
  std::vector<Picoseconds> clears;
  std::vector<Request> done;
  Picoseconds lock_wait = 0;
  double latency_ns = 0;
};

/// A model whose caches hold QPs 0 to 15, and region 0.
struct Warm {
  explicit Warm(const Changes& changes = {}) : model(ideal_nic(changes), &log) {
    furnish(model, 2);
    for (uint32_t qp = 0; qp < 16; ++qp) model.post(read_of(qp));
    model.drain();
    model.reset_totals();
    log = {};
  }

  Totals finish(const std::vector<Request>& requests) {
    for (const Request& request : requests) model.post(request);
    model.drain();
    return model.totals();
  }

  Log log;
  NicModel model;
};

/// Two to each doorbell, so that all WQEs are fetched and all 32 arrive together.
std::vector<Request> reads_of_cold_regions(uint32_t regions) {
  std::vector<Request> requests;
  for (uint32_t qp = 0; qp < 16; ++qp) {
    requests.insert(requests.end(), 2, read_of(qp, 1 + qp % regions));
    requests[2 * qp].rings_doorbell = false;
  }
  return requests;
}

TEST(Calendar, GivesEventsByTheirTicksHoweverFarAheadTheyWere) {
  constexpr Picoseconds kTick = 1 << 14;
  std::mt19937_64 random(1);
  for (const size_t count : {1, 3, 300}) {
    const auto calendar = std::make_unique<Calendar>();
    std::vector<Event> events(count);
    std::multiset<Picoseconds> expected;
    const auto schedule = [&](Event& event) {
      calendar->schedule(event, {}, calendar->now() + random() % (uint64_t{1} << random() % 32));
      expected.insert(event.at);
    };
    std::ranges::for_each(events, schedule);
    for (int turn = 0; !expected.empty(); ++turn) {
      ASSERT_FALSE(calendar->empty());
      Event& event = calendar->advance();
      ASSERT_EQ(calendar->now() / kTick, *expected.begin() / kTick);
      ASSERT_TRUE(expected.extract(event.at));
      if (turn < 10'000) schedule(event);
    }
    EXPECT_TRUE(calendar->empty());
  }
}

TEST(Misses, OnOneContextMakeOneFetch) {
  const CacheTotals mpt = responders(Warm().finish(reads_of_cold_regions(1)), kMpt);
  EXPECT_EQ(mpt.misses, 1);
  EXPECT_EQ(mpt.merges, 31);
  EXPECT_EQ(mpt.hits, 0);
  EXPECT_NEAR(mpt.stall, 32 * 500 * kNanosecond, 32 * 2 * kNanosecond);
}

TEST(Misses, EachMakeAFetchWithoutMerging) {
  Warm warm(Changes{{"cache.policy", "non-blocking"}});
  EXPECT_EQ(responders(warm.finish(reads_of_cold_regions(1)), kMpt).misses, 32);
}

TEST(Misses, OverlapAsFarAsTheTableAllows) {
  const auto elapsed_ns = [](const Changes& changes) {
    return double(Warm(changes).finish(reads_of_cold_regions(16)).elapsed) / kNanosecond;
  };
  // Four at a time take three more rounds than all at once, and one at a time fifteen more.
  const double all_at_once = elapsed_ns({});
  EXPECT_NEAR(elapsed_ns({{"mpt.miss_slots", "4"}}), all_at_once + 3 * 500, 20);
  EXPECT_NEAR(elapsed_ns({{"cache.policy", "blocking"}}), all_at_once + 15 * 500, 20);
}

TEST(Misses, ArePassedByOtherQpsHitsButNotByTheirOwn) {
  const auto order = [](const Changes& changes) {
    Warm warm(changes);
    std::vector<Request> requests{read_of(0, 1), read_of(0), read_of(1)};
    for (size_t at = 0; at < requests.size(); ++at) {
      requests[at].origin = Origin{at};
      requests[at].pace.work = 50 * kNanosecond;
    }
    warm.finish(requests);
    std::string text;
    for (const Request& request : warm.log.done) text += std::to_string(raw(request.origin));
    return text;
  };
  EXPECT_EQ(order({}), "201");
  EXPECT_EQ(order({{"cache.policy", "blocking"}}), "012");
}

TEST(HitRatio, UnderUniformAccessIsTheShareThatFits) {
  for (const uint32_t regions : {128, 256, 512, 1024, 4096}) {
    const Simulation run =
        simulate({{"mpt.sets", "64"}, {"mpt.ways", "4"}}, {.outstanding = 1, .mrs = regions});
    const CacheTotals mpt = run.totals.adapters[0].caches[raw(kMpt)];
    EXPECT_NEAR(double(mpt.hits) / mpt.lookups(), std::min(256.0 / regions, 1.0), 0.01) << regions;
    EXPECT_EQ(mpt.write_backs, 0);
  }
}

TEST(HitRatio, OfTranslationsFollowsThePageSize) {
  // 64 entries of 8 pages reach 2 MiB with small pages, and 1 GiB with huge ones.
  for (const auto& [page, ratio] : {std::pair{4096U, 0.125}, {2U << 20, 1.0}}) {
    const Simulation run = simulate({{"mtt.sets", "16"}, {"mtt.ways", "4"}},
                                    {.outstanding = 1, .region = 16 << 20, .page = page});
    const CacheTotals mtt = run.totals.adapters[0].caches[raw(kMtt)];
    EXPECT_NEAR(double(mtt.hits) / mtt.lookups(), ratio, 0.01);
  }
}

TEST(HitRatio, IsZeroForTwoContextsThatShareOneWay) {
  Warm warm({{"qpc.sets", "16"}, {"qpc.ways", "1"}});
  std::vector<Request> requests;
  for (uint32_t turn = 1; turn <= 10; ++turn) requests.push_back(read_of(turn % 2 * 16));
  for (Request& request : requests) request.pace.window = 1;
  const CacheTotals qpc = responders(warm.finish(requests), kQpc);
  EXPECT_EQ(qpc.misses, 10);
  EXPECT_EQ(qpc.write_backs, 10);
}

TEST(Translations, AreLookedUpForEveryLineThatAMessageTouches) {
  Warm warm;
  Request request = read_of(0, 1);
  request.remote.address = 0x8000 - 1;
  request.bytes = 0x10002;
  EXPECT_EQ(responders(warm.finish({request}), kMtt).misses, 4);
  EXPECT_EQ(warm.log.remote_lines, (std::set<uint32_t>{0, 1, 2, 3}));
}

TEST(Latency, IsTheSumOfItsParts) {
  const auto latency_ns = [](const Request& request, const Changes& changes = {}) {
    Warm warm(changes);
    warm.finish({request});
    return warm.log.latency_ns;
  };
  // The doorbell, the link, the responder's read, the link again, and the completion.
  constexpr double kRead = 200 + 300 + 500 + 300 + 200;
  EXPECT_NEAR(latency_ns(read_of(0)), kRead, 1);
  EXPECT_NEAR(latency_ns(read_of(0, 1)), kRead + 2 * 500, 1);
  EXPECT_NEAR(latency_ns(read_of(0), {{"pipeline.serve_ns", "7"}}), kRead + 7, 1);

  Request request = read_of(0);
  request.remote.adapter = request.local.adapter;
  EXPECT_NEAR(latency_ns(request), kRead - 2 * 300, 1);

  request = read_of(0);
  request.opcode = Opcode::kWrite;
  request.local.region = kNoRegion;
  EXPECT_NEAR(latency_ns(request), kRead - 500, 1);

  // A long message's packets follow each other, so only the slowest wire counts for each.
  request = read_of(0);
  request.opcode = Opcode::kWrite;
  request.bytes = 1U << 20;
  request.local.page_shift = request.remote.page_shift = 30;
  EXPECT_NEAR(latency_ns(request, {{"link.gbps", "100"}, {"pcie.gbps", "126"}}),
              kRead + 256 * (4096 + 36) * 8 / 100.0 + 2 * (4096 + 16 * 24) * 8 / 126.0, 50);
}

void expect_bound(const Changes& changes, const Workload& workload, double mops, Resource limit) {
  const Simulation run = simulate(changes, workload);
  EXPECT_NEAR(run.mops(), mops, mops / 100) << name_of(limit);
  EXPECT_EQ(name_of(run.totals.bottleneck().resource), name_of(limit));
}

TEST(Rate, IsBoundByTheWindow) {
  expect_bound({}, {.outstanding = 1}, 1 / 1.5, Resource::kLatency);
  // A batch's WQEs must be fetched.
  expect_bound({}, {.outstanding = 8, .batch = 8}, 8 / 2.0, Resource::kLatency);
}

TEST(Rate, IsBoundByPcie) {
  // Up go four TLPs of data and a CQE; batches make the reads of WQEs count for little.
  expect_bound({{"pcie.gbps", "64"}}, {.size = 1024, .batch = 16},
               64e3 / 8 / (1024 + 4 * 24 + (64 + 24 + 2 * 24) / 16.0), Resource::kPcieToHost);
  // Down come the data, the WQE and a share of the doorbell.
  expect_bound({{"pcie.gbps", "64"}}, {.op = Opcode::kWrite, .size = 1024, .batch = 16},
               64e3 / 8 / (1024 + 4 * 20 + 64 + 20 / 4.0 + 32 / 16.0), Resource::kPcieToNic);
  expect_bound({{"pcie.reads", "8"}}, {.size = 1024}, 8 / 0.5 / 2, Resource::kPcieReads);
}

TEST(Rate, IsBoundByTheLinkThePipelineAQpOrAThread) {
  expect_bound({{"link.gbps", "100"}}, {.op = Opcode::kWrite, .size = 1024, .clients = 4},
               100e3 / 8 / (1024 + 36), Resource::kLinkIn);
  expect_bound({{"pipeline.serve_ns", "20"}}, {}, 50, Resource::kPipeline);
  expect_bound({{"pipeline.serve_ns", "20"}, {"pipeline.issue_ns", "5"}}, {.symmetric = true}, 40,
               Resource::kPipeline);
  expect_bound({{"pipeline.qp_ns", "100"}}, {.qps = 1}, 10, Resource::kOneQp);
  expect_bound({}, {.threads = 2, .post_ns = 100}, 20, Resource::kProcessor);
}

TEST(Pcie, CutsWritesByThePayloadAlone) {
  const Pcie pcie({.gbps = 8, .reads = 1, .max_payload = 256, .max_read = 64});
  EXPECT_EQ(pcie.write_of(1024).wire, (1024 + 4 * 24) * kNanosecond);
  EXPECT_EQ(pcie.read_of(1024).to_nic, (1024 + 16 * 20) * kNanosecond);
}

TEST(Rate, CountsEveryClientHoweverMuchTheyHaveWaiting) {
  constexpr uint32_t kBatch = 1024;
  constexpr uint32_t kClients = 2 * NicModel::kLookahead / kBatch;
  const Simulation run = simulate(
      {},
      {.qps = 1, .outstanding = kBatch, .clients = kClients, .batch = kBatch, .requests = 50'000});
  for (uint32_t client = 1; client <= kClients; ++client) {
    EXPECT_NEAR(run.totals.adapters[client].requests, 50'000.0 / kClients, kBatch) << client;
  }
}

TEST(Latency, HasRoomForTheSumOfLongQueues) {
  const Simulation run = simulate({{"pipeline.serve_ns", "1000000"}},
                                  {.size = 4096, .outstanding = 4096, .requests = 150'000});
  EXPECT_NEAR(run.latency_us(), 4096 * 16'000.0, 1e5);
}

TEST(Rate, IsBoundByMisses) {
  // Next to nothing hits, and each miss holds one of four slots for 500 ns.
  expect_bound({{"mpt.sets", "1"}, {"mpt.miss_slots", "4"}}, {.mrs = 100'000}, 8,
               Resource::kMptMisses);
}

TEST(Atomics, TakeTurnsOnlyIfTheyShareALock) {
  const Changes nic{{"atomics.hold_ns", "400"}, {"atomics.locks", "4096"}};
  expect_bound(nic, {.op = Opcode::kFetchAdd, .region = 8}, 2.5, Resource::kAtomicLock);
  for (const auto& [stride, waits] : {std::pair{8, 0}, {4096, 1 + 2 + 3}}) {
    Warm warm(nic);
    std::vector<Request> requests;
    for (uint32_t qp = 0; qp < 4; ++qp) {
      requests.push_back(read_of(qp));
      requests.back().opcode = Opcode::kCompareSwap;
      requests.back().remote.address = qp * stride;
    }
    warm.finish(requests);
    EXPECT_NEAR(warm.log.lock_wait, waits * 400 * kNanosecond, 5 * kNanosecond);
  }
}

TEST(Cache, ThatNeverFilledWouldGainNothingFromMoreRoom) {
  const auto totals_with = [](const char* sets) {
    return simulate({{"mpt.sets", sets}}, {.mrs = 100, .clear_every = 50, .requests = 5000}).totals;
  };
  const Totals tight = totals_with("16"), enough = totals_with("32"), ample = totals_with("512");
  EXPECT_TRUE(tight.filled_a_cache());
  EXPECT_GT(tight.cache(kMpt).misses, ample.cache(kMpt).misses);
  EXPECT_FALSE(enough.filled_a_cache());
  EXPECT_EQ(std::tuple(enough.elapsed, enough.latency, enough.cache(kMpt).misses),
            std::tuple(ample.elapsed, ample.latency, ample.cache(kMpt).misses));
}

TEST(Wqes, BeyondTheBufferAreFetchedAgain) {
  const std::vector<Request> requests(100, read_of(0));
  EXPECT_EQ(Warm(Changes{{"wqe.slots", "60"}}).finish(requests).adapters[0].wqe_refetches, 40);
}

TEST(Clear, CostsItsStepsAndThenAMiss) {
  Warm warm({{"clear.pipeline_ns", "100"}, {"clear.update_ns", "1000"}});
  warm.model.change({.adapter = AdapterId{1}, .type = kQpc});
  const CacheTotals qpc = responders(warm.finish({read_of(0), read_of(1)}), kQpc);
  // The register write, the pipeline, one poll, and the driver's own write.
  EXPECT_NEAR(warm.log.clears.at(0), (200 + 100 + 500 + 1000) * kNanosecond, kNanosecond);
  EXPECT_EQ(std::tuple(qpc.write_backs, qpc.misses, qpc.hits), std::tuple(1, 1, 1));
}

/// One thread changes region 1 at 2 us, as another reads it at `read_ns` and again long after.
uint64_t stale_reads(const char* protocol, Picoseconds read_ns) {
  Warm warm({{"clear.protocol", protocol}, {"clear.update_ns", "1000"}});
  warm.model.change({{ThreadId{1}, 1, 1800 * kNanosecond}, AdapterId{1}, kMpt, 1});
  std::vector<Request> requests(2, read_of(0, 1));
  requests[0].pace.work = (read_ns - 500) * kNanosecond;
  requests[1].pace.work = 9000 * kNanosecond;
  return responders(warm.finish(requests), kMpt).stale_reads;
}

TEST(Clear, IsStaleInThePlainProtocolsTwoHolesAlone) {
  EXPECT_EQ(stale_reads("plain", 1000), 0);
  EXPECT_EQ(stale_reads("plain", 1800), 1) << "a fetch is in flight at the Clear";
  EXPECT_EQ(stale_reads("plain", 2200), 1) << "a miss comes before the driver's write";
  EXPECT_EQ(stale_reads("plain", 3100), 0);
  for (Picoseconds at = 1000; at < 4500; at += 100) EXPECT_EQ(stale_reads("held", at), 0) << at;
}

Request random_request(std::mt19937& random) {
  constexpr std::array kOpcodes{Opcode::kWrite, Opcode::kRead, Opcode::kSend, Opcode::kFetchAdd};
  Request request = read_of(random() % 12, random() % 6);
  request.pace = {ThreadId{raw(request.local.qp) % 3}, uint32_t(1 + random() % 40)};
  request.opcode = kOpcodes[random() % kOpcodes.size()];
  request.bytes = request.opcode == Opcode::kFetchAdd ? 8 : random() % (1U << random() % 16);
  request.remote.address = random() % (1U << 20);
  request.remote.adapter = AdapterId(raw(request.local.qp) % 3);
  request.local.cq = request.remote.cq = CqId(random() % 5);
  request.reliable = is_in(request.opcode, kFetches) || random() % 4 != 0;
  request.signalled = random() % 2 == 0;
  request.rings_doorbell = random() % 2 == 0;
  return request;
}

TEST(AnyWork, FinishesInEachQpsOrderAndIsNeverStale) {
  constexpr uint64_t kRequests = NicModel::kLookahead + 1000;
  for (uint32_t seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    NicSpec nic = load_nic(std::string(built_in_nics()[seed % built_in_nics().size()]));
    nic.policy = MissPolicy(seed % 3);
    for (CacheSpec& cache : nic.caches) cache = {2, 1 + seed % 2, 64, 1 + seed % 5, 30, 5};
    Log log;
    NicModel model(nic, &log);
    furnish(model, 3);
    for (uint64_t number = 0; number < kRequests; ++number) {
      Request request = random_request(random);
      request.origin = Origin{number};
      model.post(request);
      if (random() % 20 != 0) continue;
      model.change({request.pace, AdapterId(random() % 3), ContextType(random() % 4), seed % 5});
    }
    model.drain();
    ASSERT_EQ(log.done.size(), kRequests) << seed;
    std::map<QpId, Origin> last;
    for (const Request& request : log.done) {
      ASSERT_LE(std::exchange(last[request.local.qp], request.origin), request.origin) << seed;
    }
    CacheTotals seen;
    for (const Lookup& lookup : log.lookups) {
      seen.stale_reads += lookup.stale;
      seen.misses += lookup.type == kMtt && lookup.outcome == Outcome::kMiss;
      seen.stall += lookup.type == kMtt ? lookup.stall : 0;
    }
    const CacheTotals mtt = model.totals().cache(kMtt);
    EXPECT_EQ(std::tuple(seen.stale_reads, seen.misses, seen.stall),
              std::tuple(0, mtt.misses, mtt.stall))
        << seed;
  }
}

}  // namespace verbatim::model::timing_test
