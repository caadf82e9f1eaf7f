// Runs a fuzz target without libFuzzer, on blind mutations of its seeds. It takes libFuzzer's
// -runs=N and -seed=N. After a crash, the same arguments under a debugger give the same input.

#include <array>
#include <random>

#include "fuzz/fuzz.h"

namespace verbatim::fuzz {
namespace {

class Mutator {
 public:
  explicit Mutator(uint64_t seed) : random_(seed) {}

  std::string next() {
    std::string input = any_seed();
    for (size_t edits = size_t{1} << below(4); edits > 0; --edits) edit(input);
    return input;
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }
  const std::string& any_seed() { return seeds_[below(seeds_.size())]; }

  void edit(std::string& input) {
    constexpr std::array<uint8_t, 6> kEdges{0, 1, 0x7f, 0x80, 0xfe, 0xff};
    if (input.empty()) input.push_back(0);
    const size_t at = below(input.size());
    const size_t length = 1 + below(size_t{1} << below(7));
    const size_t within = std::min(length, input.size() - at);
    const std::string& other = any_seed();
    const std::string piece = other.substr(below(other.size() + 1), length);
    switch (below(10)) {
      case 0:
      case 1: input[at] ^= 1 << below(8); break;
      case 2: input[at] = static_cast<char>(random_()); break;
      case 3: input[at] += below(9) - 4; break;
      case 4: input.replace(at, within, within, kEdges[below(kEdges.size())]); break;
      case 5: input.replace(at, piece.size(), piece); break;
      case 6: input.insert(at, piece); break;
      case 7: input.insert(at, length, input[at]); break;
      case 8: input.erase(at, length); break;
      default: input.resize(at);
    }
  }

  std::vector<std::string> seeds_ = seeds();
  std::mt19937_64 random_;
};

/// A copy of the exact size lets AddressSanitizer see a read past the end.
void run(const std::string& input) {
  const std::vector<uint8_t> exact(input.begin(), input.end());
  LLVMFuzzerTestOneInput(exact.data(), exact.size());
}

}  // namespace
}  // namespace verbatim::fuzz

int main(int argc, char** argv) {
  namespace fuzz = verbatim::fuzz;
  unsigned long runs = 100'000;
  unsigned long seed = 1;
  for (int i = 1; i < argc; ++i) {
    if (std::sscanf(argv[i], "-runs=%lu", &runs) + std::sscanf(argv[i], "-seed=%lu", &seed) != 1) {
      std::fprintf(stderr, "usage: %s [-runs=N] [-seed=N]\n", argv[0]);
      return 2;
    }
  }
  fuzz::run("");
  for (const std::string& input : fuzz::seeds()) fuzz::run(input);
  for (fuzz::Mutator mutator(seed); runs > 0; --runs) fuzz::run(mutator.next());
}
