// Regions must not use up the program's descriptors or mappings.

#include <sys/resource.h>

#include <random>

#include "memory/sharing.h"
#include "os/mapping.h"

namespace verbatim::test {
namespace {

constexpr size_t kRegions = 100'000;

void limit_descriptors() {
  const rlimit limit{1024, 1024};
  must(setrlimit(RLIMIT_NOFILE, &limit));
}

/// Leaves most of the usual 1,024 descriptors and 65,530 mappings to the program.
void expect_within_budget() {
  EXPECT_LT(count_descriptors(), 256);
  EXPECT_LT(count_mappings(), 65'530 / 2);
}

void own_many_regions(const Channel& writer, size_t stride) {
  limit_descriptors();
  const Device device;
  const Endpoint endpoint(device);
  const Pages pages(kRegions * stride);
  std::vector<Owned<ibv_mr>> regions;
  regions.reserve(kRegions);
  for (size_t i = 0; i < kRegions; ++i) {
    regions.push_back(own(ibv_reg_mr(device.pd, pages.data() + i * stride, 8, kFullAccess)));
  }
  writer.connect(endpoint);
  for (size_t first = 0; first < kRegions; first += 1000) {
    std::array<Remote, 1000> batch{};
    for (size_t i = 0; i < batch.size(); ++i) batch[i] = remote_in(regions[first + i]);
    writer.send(batch);
  }
  writer.meet();
  expect_within_budget();
  regions.clear();
  for (size_t i = 0; i < kRegions; ++i)
    ASSERT_EQ(pages.word(i * stride), pages.address(i * stride));
}

void write_to_many_regions(size_t stride) {
  const Peer writer = Peer::fork([](const Channel& owner) {
    limit_descriptors();
    const Device device;
    const Endpoint endpoint(device);
    owner.connect(endpoint);
    for (size_t first = 0; first < kRegions; first += 1000) {
      for (const Remote region : owner.receive<std::array<Remote, 1000>>()) {
        endpoint.memory.word() = region.address;
        must(endpoint.run(Work::write(endpoint.memory.sge(0, 8), region)));
      }
    }
    expect_within_budget();
    owner.meet();
  });
  Peer::fork([&](const Channel& /*test*/) { own_many_regions(writer, stride); });
}

TEST(AnyRoute, HoldsAHundredThousandRegionsSideBySide) { write_to_many_regions(64); }

TEST(SharedRoute, HoldsAHundredThousandRegionsFarApart) { write_to_many_regions(2 * kPage); }

/// The search goes one way in a long run of filled pages, and another near a hole.
TEST(FilledPages, AreFoundExactlyInAnyPartOfAFile) {
  constexpr size_t kPages = 256;
  std::mt19937 random(1);
  const os::Fd file = os::create_memory_file("sparse", kPages * kPage);
  for (size_t page = 0; page < kPages; ++page) {
    if (random() % 4 != 0) must(pwrite(file.get(), "x", 1, page * kPage) == 1 ? 0 : -1);
  }
  for (int round = 0; round < 1000; ++round) {
    const off_t begin = random() % kPages * kPage;
    const off_t end = begin + random() % 12 * kPage;
    std::vector<uint64_t> expected;
    for (off_t at = begin; at < end; at += kPage) {
      if (lseek(file.get(), at, SEEK_DATA) == at) expected.push_back(at);
    }
    std::vector<uint64_t> found;
    ASSERT_TRUE(os::for_each_filled(file.get(), os::Range(begin, end), [&](os::Range run) {
      for (; !run.empty(); run.begin += kPage) found.push_back(run.begin);
      return true;
    }));
    ASSERT_EQ(found, expected);
  }
}

}  // namespace
}  // namespace verbatim::test
