// Moves patterns between all ranks in each way that MPI has, and checks every byte.
// Usage: mpi_checks SIZE...
// Rank 0 prints the least number of bytes that must have travelled between ranks.

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <vector>

namespace {

using Bytes = std::span<uint8_t>;

class Checks {
 public:
  explicit Checks(size_t largest) : out_(largest + kOffset), in_(largest + kOffset + 1) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
    MPI_Win_create(in_.data(), static_cast<MPI_Aint>(in_.size()), 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window_);
  }
  Checks(const Checks&) = delete;
  ~Checks() { MPI_Win_free(&window_); }

  void run(int size) {
    size_ = size;
    send_around();
    broadcast();
    reduce();
    scatter_from_all();
    put();
    get();
  }

  /// Every rank draws tickets from one counter, and each must be drawn once.
  void draw_tickets() {
    constexpr int kEach = 8;
    const int64_t one = 1;
    std::vector<int64_t> own(kEach);
    std::vector<int64_t> all(size_t{kEach} * ranks_);
    std::memset(in_.data(), 0, sizeof one);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window_);
    for (int64_t& ticket : own) {
      MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window_);
      MPI_Win_flush(0, window_);
    }
    MPI_Win_unlock_all(window_);
    MPI_Allgather(own.data(), kEach, MPI_INT64_T, all.data(), kEach, MPI_INT64_T, MPI_COMM_WORLD);
    std::ranges::sort(all);
    for (size_t i = 0; i < all.size(); ++i) {
      if (all[i] != static_cast<int64_t>(i)) fail("Fetch_and_op");
    }
  }

  void report() const {
    if (rank_ == 0) std::printf("%d ranks moved %lu bytes\n", ranks_, travelled_);
  }

 private:
  /// Keeps the buffers off every alignment, and leaves room for a guard byte.
  static constexpr size_t kOffset = 3;
  static constexpr uint8_t kGuard = 0xa5;

  int next() const { return (rank_ + 1) % ranks_; }
  int previous() const { return (rank_ + ranks_ - 1) % ranks_; }
  uint8_t* out() { return out_.data() + kOffset; }
  uint8_t* in() { return in_.data() + kOffset; }

  /// Differs with the place, the rank and the step, so misplaced or stale data cannot pass.
  uint64_t word(int rank, size_t place) const {
    return ((place + 1) * 0x9e3779b97f4a7c15) ^ ((step_ * 64 + rank + 1) * 0xd1342543de82ef95);
  }

  template <class Word>
  static void generate(Bytes bytes, Word word_at) {
    size_t place = 0;
    for (; place + 8 <= bytes.size(); place += 8) {
      const uint64_t value = word_at(place);
      std::memcpy(&bytes[place], &value, 8);
    }
    const uint64_t last = word_at(place);
    std::memcpy(bytes.data() + place, &last, bytes.size() - place);
  }

  template <class Word>
  static bool matches(Bytes bytes, Word word_at) {
    size_t place = 0;
    uint64_t difference = 0;
    for (uint64_t value = 0; place + 8 <= bytes.size(); place += 8) {
      std::memcpy(&value, &bytes[place], 8);
      difference |= value ^ word_at(place);
    }
    const uint64_t last = word_at(place);
    return difference == 0 && std::memcmp(bytes.data() + place, &last, bytes.size() - place) == 0;
  }

  void fill(uint8_t* bytes, size_t size, int rank) const {
    generate({bytes, size}, [&](size_t place) { return word(rank, place); });
  }

  void expect(const char* what, uint8_t* bytes, size_t size, int rank) const {
    if (!matches({bytes, size}, [&](size_t place) { return word(rank, place); })) fail(what);
  }

  void begin(uint64_t travelling) {
    if (step_++ > 0 && (in()[-1] != kGuard || in()[guarded_] != kGuard)) fail("A guard byte");
    guarded_ = size_;
    in()[-1] = in()[guarded_] = kGuard;
    travelled_ += travelling;
  }

  [[noreturn]] void fail(const char* what) const {
    std::printf("%s of %d bytes is wrong at rank %d\n", what, size_, rank_);
    MPI_Abort(MPI_COMM_WORLD, 1);
    std::abort();
  }

  void send_around() {
    begin(uint64_t{1} * size_ * ranks_);
    fill(out(), size_, rank_);
    MPI_Sendrecv(out(), size_, MPI_BYTE, next(), 0, in(), size_, MPI_BYTE, previous(), 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect("Sendrecv", in(), size_, previous());
  }

  void broadcast() {
    begin(uint64_t{1} * size_ * (ranks_ - 1));
    const int root = size_ % ranks_;
    if (rank_ == root) fill(in(), size_, root);
    MPI_Bcast(in(), size_, MPI_BYTE, root, MPI_COMM_WORLD);
    expect("Bcast", in(), size_, root);
  }

  void reduce() {
    begin(uint64_t{1} * size_ * ranks_);
    fill(out(), size_, rank_);
    MPI_Allreduce(out(), in(), size_, MPI_BYTE, MPI_BXOR, MPI_COMM_WORLD);
    const auto combined = [&](size_t place) {
      uint64_t all = 0;
      for (int rank = 0; rank < ranks_; ++rank) all ^= word(rank, place);
      return all;
    };
    if (!matches({in(), static_cast<size_t>(size_)}, combined)) fail("Allreduce");
  }

  void scatter_from_all() {
    const int share = size_ / ranks_;
    const auto part = [&](uint8_t* bytes, int rank) { return bytes + ptrdiff_t{share} * rank; };
    begin(uint64_t{1} * share * ranks_ * (ranks_ - 1));
    for (int to = 0; to < ranks_; ++to) fill(part(out(), to), share, rank_ * ranks_ + to);
    MPI_Alltoall(out(), share, MPI_BYTE, in(), share, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks_; ++from) {
      expect("Alltoall", part(in(), from), share, from * ranks_ + rank_);
    }
  }

  void put() {
    begin(uint64_t{1} * size_ * ranks_);
    fill(out(), size_, rank_);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window_);
    MPI_Put(out(), size_, MPI_BYTE, next(), kOffset, size_, MPI_BYTE, window_);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window_);
    expect("Put", in(), size_, previous());
  }

  void get() {
    begin(uint64_t{1} * size_ * ranks_);
    fill(in(), size_, rank_);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, next(), 0, window_);
    MPI_Get(out(), size_, MPI_BYTE, next(), kOffset, size_, MPI_BYTE, window_);
    MPI_Win_unlock(next(), window_);
    MPI_Barrier(MPI_COMM_WORLD);
    expect("Get", out(), size_, next());
  }

  std::vector<uint8_t> out_;
  std::vector<uint8_t> in_;
  MPI_Win window_{};
  int rank_ = 0;
  int ranks_ = 0;
  int size_ = 0;
  int guarded_ = 0;
  uint64_t step_ = 0;
  uint64_t travelled_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  std::vector<int> sizes;
  int largest = sizeof(int64_t);
  for (const char* size : std::span(argv + 1, argc - 1)) {
    largest = std::max(largest, sizes.emplace_back(std::strtol(size, nullptr, 10)));
  }
  {
    Checks checks(largest);
    for (const int size : sizes) checks.run(size);
    checks.draw_tickets();
    checks.report();
  }
  MPI_Finalize();
}
