#include "model/sim/workload.h"

#include <fmt/format.h>

#include <bit>

#include "model/nic/servers.h"
#include "os/error.h"
#include "os/likely.h"

namespace verbatim::model {
namespace {

constexpr auto kOperations = std::to_array<rules::Choice>({
    {"read", raw(Opcode::kRead)},
    {"write", raw(Opcode::kWrite)},
    {"send", raw(Opcode::kSend)},
    {"fetch-add", raw(Opcode::kFetchAdd)},
    {"compare-swap", raw(Opcode::kCompareSwap)},
});
constexpr auto kPatterns = std::to_array<rules::Choice>({
    {"random", raw(Workload::Pattern::kRandom)},
    {"sequential", raw(Workload::Pattern::kSequential)},
});

/// Makes up the requests of a workload's threads.
class Generator {
 public:
  Generator(const Workload& workload, NicModel& model)
      : workload_(workload), model_(model), state_(workload.seed) {
    for (uint32_t issuer = 0; issuer < workload.clients; ++issuer) {
      for (uint32_t index = 0; index < workload.threads; ++index) add_poster(issuer, index);
      introduce(posters_.back().request.local.adapter, workload.qps);
    }
    introduce(AdapterId{0}, workload.clients * workload.qps);
    for (const Poster& poster : posters_) refill(poster.request.pace.thread);
  }

  /// A few requests at a time, which is quicker than taking turns with the model for each.
  [[gnu::flatten]] void refill(ThreadId thread) {
    Poster& poster = posters_[raw(thread)];
    const uint64_t goal = poster.posted + std::min(poster.window, 16U);
    while (poster.posted < goal) post_batch(poster);
  }

 private:
  struct Poster {
    Request request;
    uint32_t first_qp, qps, window;
    /// Where its adapter's QPs start among the server's.
    uint32_t peers_first;
    uint64_t batches, posted, cleared;
  };

  /// The region after those that are served is each adapter's local buffer.
  void introduce(AdapterId adapter, uint32_t qps) {
    model_.introduce(adapter, ContextType::kQpc, qps - 1);
    model_.introduce(adapter, ContextType::kCqc, qps - workload_.qps + workload_.cqs - 1);
    model_.introduce(adapter, ContextType::kMpt, workload_.mrs);
  }

  void post_batch(Poster& poster) {
    Request& request = poster.request;
    const uint32_t qp = poster.first_qp + pick(poster.batches++, poster.qps);
    // An adapter that stands in for its own peers must not find a QP cached by the request itself.
    const uint32_t peer = workload_.symmetric ? (qp + workload_.qps / 2) % workload_.qps : qp;
    set_queues(request.local, 0, qp);
    set_queues(request.remote, poster.peers_first, peer);
    request.pace.window = poster.window - workload_.batch + 1;
    for (uint32_t left = workload_.batch; left > 0; --left) {
      request.signalled = request.rings_doorbell = left == 1;
      request.remote.region = RegionId(pick(poster.posted, workload_.mrs));
      request.remote.address = workload_.size * pick(poster.posted / workload_.mrs, places_);
      ++poster.posted;
      model_.post(request);
      request.pace.window = NicModel::kMaxWindow;
    }
    if (workload_.clear_every != 0 && poster.posted - poster.cleared >= workload_.clear_every) {
      poster.cleared = poster.posted;
      model_.change({.pace = {request.pace.thread},
                     .adapter = request.remote.adapter,
                     .number = uint32_t(pick(poster.posted, workload_.mrs))});
    }
  }

  void set_queues(End& end, uint32_t first, uint32_t qp) const {
    end.qp = QpId{first + qp};
    end.cq = CqId{first + (qp < workload_.cqs ? qp : qp % workload_.cqs)};
  }

  /// Adapter 0 is the server. If the load is symmetric its peers would do just as it does, so it
  /// takes their place and is its own client. Each thread has a share of its adapter's QPs and
  /// window.
  void add_poster(uint32_t issuer, uint32_t index) {
    const auto start = [&](uint64_t all, uint32_t of) {
      return uint32_t(all * of / workload_.threads);
    };
    const auto share = [&](uint64_t all) { return start(all, index + 1) - start(all, index); };
    const auto shift = static_cast<uint8_t>(std::countr_zero(workload_.page));
    const Request request{
        .local = {.region = workload_.inline_data ? kNoRegion : RegionId{workload_.mrs},
                  .adapter = AdapterId(workload_.symmetric ? 0 : issuer + 1),
                  .page_shift = shift},
        .remote = {.page_shift = shift},
        .bytes = workload_.size,
        .opcode = workload_.op,
        .hairpin = true,
        .pace = {.thread = ThreadId(posters_.size()), .work = from_ns(workload_.post_ns)}};
    posters_.push_back({request, start(workload_.qps, index), share(workload_.qps),
                        share(workload_.outstanding), issuer * workload_.qps});
  }

  uint64_t pick(uint64_t turn, uint64_t choices) {
    if (choices == 1) return 0;
    if (UNLIKELY(workload_.pattern == Workload::Pattern::kSequential)) return turn % choices;
    // SplitMix64, so that a seed gives the same run with any standard library.
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return static_cast<__uint128_t>(bits ^ bits >> 31) * choices >> 64;
  }

  const Workload workload_;
  NicModel& model_;
  uint64_t state_;
  uint64_t places_ = workload_.region / std::max(workload_.size, 1U);
  std::vector<Poster> posters_;
};

/// Enough to fill the window several times, and to touch nearly all that the caches can hold.
uint64_t warm_up_requests(const NicSpec& nic, const Workload& workload) {
  const auto held = [&](ContextType type, uint64_t contexts) {
    return std::min<uint64_t>(nic.caches[raw(type)].entries(), contexts);
  };
  const uint64_t span = workload.page * nic.pages_per_mtt_entry();
  const uint64_t lines = std::min<uint64_t>((workload.region + span - 1) / span, UINT32_MAX);
  const uint64_t contexts = std::max({
      held(ContextType::kQpc, workload.qps) * workload.batch,
      held(ContextType::kCqc, workload.cqs) * workload.batch,
      held(ContextType::kMpt, workload.mrs),
      held(ContextType::kMtt, lines * workload.mrs) / (1 + workload.size / span),
  });
  // Large messages hide a cold miss, and are slow to simulate.
  const uint64_t packets = 1 + workload.size / nic.link.mtu;
  return (8 * contexts / packets + 4 * workload.outstanding) * workload.clients;
}

}  // namespace

Parameters parameters_of(Workload& workload) {
  Parameters all;
  all.add_choice("op", workload.op, kOperations, "read, write, send, fetch-add or compare-swap");
  all.add_count("size", workload.size, 1, 1U << 30, "Bytes in a request; 64, or 8 for an atomic");
  all.add_count("qps", workload.qps, 1, 1U << 20, "QPs on each adapter that issues");
  all.add_count("cqs", workload.cqs, 1, 1U << 20, "CQs that they share; one each by default");
  all.add_count("outstanding", workload.outstanding, 1, NicModel::kMaxWindow,
                "Requests in flight from each adapter; enough to saturate by default");
  all.add_flag("symmetric", workload.symmetric, "Each adapter serves as much as it issues");
  all.add_count("clients", workload.clients, 1, 256, "Adapters that issue to the one that serves");
  all.add_count("mrs", workload.mrs, 1, 1U << 22, "Regions on the adapter that serves");
  all.add_count("region", workload.region, 1, 1ULL << 46,
                "Bytes in each region, such as 20G; 2M by default");
  all.add_power_of_two("page", workload.page, 4096, 1U << 30, "Bytes in a page, such as 4K");
  all.add_choice("pattern", workload.pattern, kPatterns,
                 "How QPs, regions and addresses are picked: random or sequential");
  all.add_count("threads", workload.threads, 1, 1024, "Threads that share the QPs and the window");
  all.add_count("batch", workload.batch, 1, 4096,
                "Requests posted to a QP with one doorbell and one completion");
  all.add_flag("inline", workload.inline_data, "The data of a write or send is in its WQE");
  all.add_real("post-ns", workload.post_ns, 0, 1e6, "A thread's own time for each request");
  all.add_count("clear-every", workload.clear_every, 1, UINT32_MAX,
                "Each thread has a region registered anew after this many requests");
  all.add_count("requests", workload.requests, 1, 1ULL << 32,
                "How many to measure, after warming up; about 200K packets by default");
  all.add_count("seed", workload.seed, 0, UINT64_MAX, "For the random picks");
  return all;
}

void Workload::settle() {
  const bool atomic = is_in(op, kAtomics);
  if (size == 0) size = atomic ? 8 : 64;
  if (cqs == 0) cqs = qps;
  if (region == 0) region = std::max(size, 2U << 20);
  if (outstanding == 0) {
    const uint32_t saturating = std::clamp((16U << 20) / size, 4U, 512U);
    outstanding = std::min(std::max(saturating, 2 * threads * batch), NicModel::kMaxWindow);
  }
  if (requests == 0) {
    requests = std::max(200'000 / (1 + size / 4096), 8 * outstanding * clients);
  }
  const auto at_most = [](const char* name, uint64_t value, const char* other, uint64_t limit) {
    if (value <= limit) return;
    fail(EINVAL, fmt::format("{} is {}, which is more than {}, {}", name, value, other, limit));
  };
  require(!atomic || size == 8, "an atomic's size is 8");
  require(!symmetric || clients == 1, "a symmetric load has no clients");
  require(!inline_data || !is_in(op, kFetches), "only a write or a send can be inline");
  at_most("size", size, "region", region);
  at_most("size", inline_data ? size : 0, "what can be inline", kMaxInlineBytes);
  at_most("cqs", cqs, "qps", qps);
  at_most("threads", threads, "qps", qps);
  at_most("threads * batch", threads * batch, "outstanding", outstanding);
  at_most("clients * qps", clients * qps, "the model's limit", 1U << 22);
  at_most("clients * mrs", clients * mrs, "the model's limit", kMaxObjects);
  at_most("clients * outstanding", clients * outstanding, "the model's limit", 1U << 20);
  at_most("clients * outstanding * size", uint64_t{clients} * outstanding * size,
          "the model's limit", 16ULL << 30);
}

void Simulation::run() {
  NicModel model(nic);
  Generator generator(workload, model);
  const auto refill = [&](ThreadId thread) { generator.refill(thread); };
  model.run(warm_up_requests(nic, workload), refill);
  model.reset_totals();
  model.run(workload.requests, refill);
  // Completions can come in a burst, and a rate needs some time to have passed.
  while (model.totals().elapsed == 0) model.run(workload.outstanding, refill);
  totals = model.totals();
}

double Simulation::mops() const { return 1e6 * totals.requests() / totals.elapsed; }

}  // namespace verbatim::model
