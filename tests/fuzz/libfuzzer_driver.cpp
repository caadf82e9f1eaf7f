// Gives libFuzzer a corpus beside the program, which starts with the target's seeds.

#include <filesystem>
#include <fstream>

#include "fuzz/fuzz.h"

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  static std::vector<char*> arguments(*argv, *argv + *argc);
  static std::string corpus = std::string(arguments[0]) + ".corpus";
  std::filesystem::create_directories(corpus);
  int count = 0;
  for (const std::string& seed : verbatim::fuzz::seeds()) {
    std::ofstream(corpus + "/seed-" + std::to_string(++count)) << seed;
  }
  // A path on the command line is the user's own corpus, or an input to run again.
  if (*argc > 1 && arguments.back()[0] != '-') return 0;
  arguments.insert(arguments.end(), {corpus.data(), nullptr});
  *argv = arguments.data();
  ++*argc;
  return 0;
}
