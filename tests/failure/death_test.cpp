// A peer may end at any instant. The survivor gets an error, and nothing of the dead remains.

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <csignal>
#include <random>
#include <thread>

#include "failure/holdings.h"
#include "failure/rounds.h"
#include "os/memory_map.h"
#include "os/syscall.h"

namespace verbatim::test {
namespace {

enum class Ending : uint8_t { kKilled, kExits, kExitsFromAnotherThread, kExecs, kCount };

constexpr uint32_t kReceives = 32;
constexpr uint32_t kMessageBytes = 8 * kPage;

void connect_impatiently(const Endpoint& endpoint, const QpAddress& peer) {
  ibv_qp_attr attributes = attributes_for(*endpoint.device, peer);
  attributes.timeout = 8;
  bring_up(endpoint.qp, attributes);
}

void connect_impatiently(const Channel& peer, const Endpoint& endpoint) {
  connect_impatiently(endpoint, peer.exchange(endpoint.address()));
}

Work random_work(std::mt19937& random, const Region& local, Remote remote) {
  const ibv_sge data = local.sge(0, 1 + random() % kMessageBytes);
  switch (random() % 5) {
    case 0: return Work::send(data);
    case 1: return Work::write(data, remote);
    case 2: return Work::write(data, remote).immediate(1);
    case 3: return Work::read(data, remote);
    default: return Work::fetch_add(local.sge(0, 8), remote, 1);
  }
}

/// One side of a busy connection. It checks that each receive completes once, in order.
class Traffic {
 public:
  Traffic(const Device& device, const Channel& peer, uint32_t seed)
      : random_(seed), endpoint_(device) {
    connect_impatiently(peer, endpoint_);
    while (posted_ < kReceives) post_one();
    remote_ = peer.exchange(endpoint_.memory.remote());
  }

  /// Runs one request, and serves the peer's meanwhile.
  ibv_wc_status step() {
    random_work(random_, endpoint_.memory, remote_).post(endpoint_.qp);
    std::optional<ibv_wc> completion;
    const auto is_complete = [&] {
      while (take_receive() == IBV_WC_SUCCESS) post_one();
      return (completion = poll_one(endpoint_.send_cq)).has_value();
    };
    if (!eventually(is_complete)) must(ETIMEDOUT);
    return completion->status;
  }

  void expect_receives_flushed() {
    EXPECT_TRUE(eventually([&] { return !take_receive() && completed_ == posted_; }));
    EXPECT_FALSE(poll_one(endpoint_.receive_cq));
  }

 private:
  void post_one() { post_receive(endpoint_.qp, endpoint_.memory.sge(0, kMessageBytes), posted_++); }

  std::optional<ibv_wc_status> take_receive() {
    const std::optional<ibv_wc> completion = poll_one(endpoint_.receive_cq);
    if (!completion) return std::nullopt;
    EXPECT_EQ(completion->wr_id, completed_++);
    if (completion->status != IBV_WC_SUCCESS) {
      EXPECT_EQ(completion->status, IBV_WC_WR_FLUSH_ERR);
    }
    return completion->status;
  }

  std::mt19937 random_;
  Endpoint endpoint_;
  Remote remote_{};
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
};

void schedule(Ending ending, int microseconds) {
  if (ending == Ending::kExitsFromAnotherThread) {
    return std::thread([=] { usleep(microseconds), std::exit(0); }).detach();
  }
  if (ending == Ending::kExits) signal(SIGALRM, [](int) { _exit(0); });
  if (ending == Ending::kExecs) {
    signal(SIGALRM, [](int) { execl("/bin/sleep", "sleep", "100", nullptr); });
  }
  // A timer can send SIGKILL, which unlike the others also strikes while signals are blocked.
  sigevent event{.sigev_signo = ending == Ending::kKilled ? SIGKILL : SIGALRM,
                 .sigev_notify = SIGEV_SIGNAL};
  timer_t timer{};
  const itimerspec when{.it_value = {0, 1000L * microseconds}};
  must(timer_create(CLOCK_MONOTONIC, &event, &timer));
  must(timer_settime(timer, 0, &when, nullptr));
}

[[noreturn]] void live_until(const Channel& survivor, Ending ending, uint32_t seed) {
  std::mt19937 random(seed);
  const Device device;
  Traffic traffic(device, survivor, seed + 1);
  const bool makes_objects = random() % 2 == 0;
  schedule(ending, 1 + static_cast<int>(random() % 5000));
  for (;;) {
    must(traffic.step());
    if (makes_objects && random() % 4 == 0) {
      const Pair pair(device);
      must(pair.a.run(Work::write(pair.a.memory.sge(0, 8), pair.b.memory.remote())));
    }
  }
}

void survive(const Device& device, uint32_t seed) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  const auto ending = static_cast<Ending>(seed % static_cast<int>(Ending::kCount));
  Peer victim = Peer::fork([&](const Channel& test) { live_until(test, ending, seed); });
  Traffic traffic(device, victim, seed);
  ibv_wc_status status = IBV_WC_SUCCESS;
  EXPECT_TRUE(eventually([&] {
    for (int step = 0; step < 100 && status == IBV_WC_SUCCESS; ++step) status = traffic.step();
    return status != IBV_WC_SUCCESS;
  }));
  EXPECT_EQ(status, IBV_WC_RETRY_EXC_ERR);
  traffic.expect_receives_flushed();
  if (ending == Ending::kExecs) kill(victim.pid(), SIGKILL);
  EXPECT_EQ(victim.wait(), ending == Ending::kKilled || ending == Ending::kExecs ? SIGKILL : 0);
}

TEST(Death, AtRandomInstantsGivesAnErrorAndLeavesNothingBehind) {
  constexpr uint32_t kWarmUp = 12;
  const Device device;
  const Watched watched = {{"survivor", getpid()}, {"broker", find_broker()}};
  // A process takes its QP numbers and keys in turn from blocks of this many.
  for (int place = 0; place < 512; ++place) Endpoint(device, {.bytes = kPage});
  Holdings before;
  for (uint32_t seed = 0; seed < kWarmUp + rounds(40, 1000) && !HasFailure(); ++seed) {
    if (seed == kWarmUp) before = measure(watched);
    survive(device, seed);
  }
  ASSERT_FALSE(HasFailure());
  expect_no_growth(watched, before, {.kib = 128, .handles = 4});
}

TEST(Death, WhileOpeningTheDeviceHarmsNobody) {
  const Device device;
  std::mt19937 random(1);
  for (int round = 0; round < rounds(20, 1000); ++round) {
    const int lifetime = 1 + static_cast<int>(random() % 3000);
    Peer victim = Peer::fork([&](const Channel& /*test*/) {
      schedule(Ending::kKilled, lifetime);
      for (;;) {
        const Device own_device;
        const Pair pair(own_device);
      }
    });
    ASSERT_EQ(victim.wait(), SIGKILL);
  }
  survive(device, 0);
}

TEST(Death, EndsASendThatWasWaitingForAReceive) {
  Peer victim = Peer::spawn([](const Channel& test) {
    const Device device;
    const Endpoint endpoint(device);
    connect_impatiently(test, endpoint);
    test.meet();
    pause();
  });
  const Device device;
  const Owned<ibv_comp_channel> channel = own(ibv_create_comp_channel(device.context));
  const Endpoint endpoint(device, {.channel = channel});
  connect_impatiently(victim, endpoint);
  victim.meet();
  must(ibv_req_notify_cq(endpoint.send_cq, 0));
  Work::send(endpoint.memory.sge(0, 8)).post(endpoint.qp);
  EXPECT_TRUE(stays_quiet(channel->fd));
  victim.kill();
  // The survivor sleeps, and calls no verb.
  await_notification(channel);
  EXPECT_EQ(await_completion(endpoint.send_cq).status, IBV_WC_RETRY_EXC_ERR);
}

TEST(Death, LosesUnreliableMessagesSilently) {
  const Device device;
  for (const ibv_qp_type type : {IBV_QPT_UC, IBV_QPT_UD}) {
    Peer victim = Peer::fork([&](const Channel& test) {
      const Device own_device;
      const Endpoint endpoint(own_device, {.type = type});
      endpoint.connect(test.exchange(endpoint.address()));
      test.meet();
      pause();
    });
    const Endpoint endpoint(device, {.type = type});
    const QpAddress address = victim.exchange(endpoint.address());
    endpoint.connect(address);
    post_receive(endpoint.qp, endpoint.memory.sge(0, kPage));
    victim.meet();
    victim.kill();
    const Owned<ibv_ah> path = device.create_ah(address.port);
    EXPECT_EQ(endpoint.run(Work::send(endpoint.memory.sge(0, 8)).to(path, address.number)),
              IBV_WC_SUCCESS);
    EXPECT_TRUE(stays_empty(endpoint.receive_cq));
  }
}

TEST(Death, OfTheBrokerIsAFatalEventAndTheFabricCanStartAgain) {
  const std::string options = "--fabric doomed-" + std::to_string(getpid());
  Peer::spawn(
      [](const Channel& /*test*/) {
        const Device device;
        const Owned<ibv_comp_channel> channel = own(ibv_create_comp_channel(device.context));
        const Pair pair(device, {.channel = channel});
        must(kill(find_broker(), SIGKILL));
        EXPECT_EQ(await_event(device.context).event_type, IBV_EVENT_DEVICE_FATAL);
        EXPECT_TRUE(stays_quiet(device.context->async_fd));
        ibv_cq* cq = nullptr;
        void* cq_context = nullptr;
        EXPECT_EQ(ibv_get_cq_event(channel, &cq, &cq_context) == 0 ? 0 : errno, EIO);
      },
      options);
  Peer::spawn([](const Channel& /*test*/) { survive(Device(), 0); }, options);
}

TEST(Death, IsNoticedThoughAForkedChildLivesOn) {
  const auto child_may_end = shared_with_forks<std::atomic<bool>>();
  Peer victim = Peer::fork([&](const Channel& test) {
    const Device device;
    const Endpoint endpoint(device);
    connect_impatiently(test, endpoint);
    if (fork() == 0) _exit(eventually([&] { return child_may_end->load(); }) ? 0 : 1);
    test.send(endpoint.memory.remote());
    pause();
  });
  const Device device;
  const Endpoint endpoint(device);
  connect_impatiently(victim, endpoint);
  const Work write = Work::write(endpoint.memory.sge(0, 8), victim.receive<Remote>());
  EXPECT_EQ(endpoint.run(write), IBV_WC_SUCCESS);
  victim.kill();
  EXPECT_EQ(endpoint.run(write), IBV_WC_RETRY_EXC_ERR);
  *child_may_end = true;
}

/// A kill may come while pages are unmapped for a move, and the OOM killer takes them all.
[[noreturn]] void die_without_private_memory() {
  std::array<os::Range, 1024> areas;
  auto* end = areas.begin();
  os::MemoryMap(open("/proc/self/maps", O_RDONLY)).for_each(os::kAllAddresses, [&](auto& area) {
    const bool is_our_stack = area.range.contains(reinterpret_cast<uint64_t>(&areas));
    // The kernel itself writes to each thread's control block whenever that runs.
    const bool is_our_thread = area.range.contains(pthread_self());
    if (!area.shared && (area.protection & PROT_WRITE) != 0 && !is_our_stack && !is_our_thread) {
      *end++ = area.range;
    }
    return end != areas.end();
  });
  while (end-- != areas.begin()) os::sys(SYS_munmap, end->begin, end->size());
  for (;;) os::sys(SYS_kill, os::sys(SYS_getpid), SIGKILL);
}

TEST(Death, IsNoticedThoughPrivateMemoryHasGoneFirst) {
  Peer victim = Peer::fork([&](const Channel& test) {
    const Device device;
    const Endpoint endpoint(device);
    connect_impatiently(test, endpoint);
    test.meet();
    die_without_private_memory();
  });
  const Device device;
  const Endpoint endpoint(device);
  connect_impatiently(victim, endpoint);
  victim.meet();
  ASSERT_TRUE(WIFSIGNALED(victim.wait()));
  EXPECT_EQ(endpoint.run(Work::send(endpoint.memory.sge(0, 8))), IBV_WC_RETRY_EXC_ERR);
}

struct TwoWays {
  QpAddress outgoing;
  QpAddress incoming;
  Remote memory;
};

/// One thread stays inside a Write to the other process, and one waits for that process's Write.
void stall_in_a_write_and_a_reset(const Channel& test) {
  constexpr uint32_t kLongBytes = 8 << 20;
  static std::atomic<bool> stalled{false};
  const Device device;
  const Endpoint outgoing(device, {.bytes = kLongBytes});
  const Endpoint incoming(device, {.bytes = kLongBytes});
  const TwoWays other =
      test.exchange(TwoWays{outgoing.address(), incoming.address(), incoming.memory.remote()});
  outgoing.connect(other.incoming);
  incoming.connect(other.outgoing);
  test.meet();
  std::signal(SIGUSR1, [](int /*signal*/) {
    for (stalled = true;;) pause();
  });
  std::thread writer([&] {
    for (;;)
      std::ignore = outgoing.run(Work::write(outgoing.memory.sge(0, kLongBytes), other.memory));
  });
  usleep(20'000);
  pthread_kill(writer.native_handle(), SIGUSR1);
  while (!stalled) usleep(1000);
  test.meet();
  std::ignore = try_move(incoming.qp, IBV_QPS_RESET);
  pause();
}

TEST(Death, OfTwoWhoWaitedForEachOtherIsNoticed) {
  Peer first = Peer::spawn(stall_in_a_write_and_a_reset);
  Peer second = Peer::spawn(stall_in_a_write_and_a_reset);
  const auto ways = first.receive<TwoWays>();
  first.send(second.exchange(ways));
  for (int meeting = 0; meeting < 2; ++meeting) first.send(second.exchange(first.receive<char>()));
  usleep(20'000);
  // Or the second would finish its reset as soon as the first had gone.
  second.stop();
  first.kill();
  second.kill();

  const Device device;
  const Endpoint endpoint(device);
  connect_impatiently(endpoint, ways.incoming);
  EXPECT_EQ(endpoint.run(Work::send(endpoint.memory.sge(0, 8))), IBV_WC_RETRY_EXC_ERR);
}

TEST(Death, ByExecLetsNoWriteIntoTheNewProgram) {
  std::array<int, 2> ends{};
  must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()));
  const Channel bystander(ends[0]);
  const Peer victim = Peer::fork([&](const Channel& test) {
    // Far from where the kernel puts anything by itself.
    constexpr uint64_t kAddress = uint64_t{1} << 45;
    void* page = mmap(reinterpret_cast<void*>(kAddress), kPage, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    const Device device;
    const Endpoint endpoint(device);
    const Owned<ibv_mr> region = own(ibv_reg_mr(device.pd, page, kPage, kFullAccess));
    connect_impatiently(test, endpoint);
    test.send(remote_in(region));
    test.meet();
    must(execl(BYSTANDER, BYSTANDER, std::to_string(kAddress).c_str(),
               std::to_string(ends[1]).c_str(), nullptr));
  });
  close(ends[1]);
  const Device device;
  const Endpoint endpoint(device);
  endpoint.memory.word() = 1;
  connect_impatiently(victim, endpoint);
  const Work write = Work::write(endpoint.memory.sge(0, 8), victim.receive<Remote>());
  EXPECT_EQ(endpoint.run(write), IBV_WC_SUCCESS);
  victim.meet();
  bystander.receive<char>();
  EXPECT_EQ(endpoint.run(write), IBV_WC_RETRY_EXC_ERR);
  bystander.send('e');
}

}  // namespace
}  // namespace verbatim::test
