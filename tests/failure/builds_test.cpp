// Builds whose shared layouts may differ must not meet on a fabric.

#include <sys/wait.h>

#include <sstream>

#include "fabric/protocol.h"
#include "failure/holdings.h"
#include "failure/rounds.h"
#include "support/footprint.h"

namespace verbatim::test {
namespace {

namespace fs = std::filesystem;

/// A copy of the product that differs in its build id alone.
class OtherBuild : public testing::Test {
 public:
  OtherBuild() {
    for (const char* file : {"bin/verbatim", "lib/libverbatim.so"}) {
      std::stringstream whole;
      whole << std::ifstream(fs::path(PRODUCT_FOLDER) / file).rdbuf();
      std::string bytes = whole.str();
      const std::string_view id(reinterpret_cast<const char*>(&fabric::kBuildId), sizeof(uint64_t));
      for (size_t at = 0; (at = bytes.find(id, at)) != std::string::npos;) ++bytes[at];
      fs::create_directories((folder / file).parent_path());
      std::ofstream(folder / file) << bytes;
      fs::permissions(folder / file, fs::perms::owner_all);
    }
  }
  ~OtherBuild() override { fs::remove_all(folder); }

 protected:
  /// Gives the exit status, and keeps the lines of standard error.
  int run(const std::string& command) {
    const int status = std::system((command + " 2>" + (folder / "errors").string()).c_str());
    errors = lines_of(folder / "errors");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  fs::path folder = fs::path(PRODUCT_FOLDER) / ("other-build-" + std::to_string(getpid()));
  std::vector<std::string> errors;
};

TEST_F(OtherBuild, IsRefusedWithTheCause) {
  const Device device;
  const Pair pair(device);
  const std::string options = std::getenv("TEST_RUN_OPTIONS");
  EXPECT_GT(run((folder / "bin/verbatim").string() + " run " + options + " -- true"), 0);
  ASSERT_EQ(errors.size(), 1);
  EXPECT_NE(errors[0].find("incompatible build"), std::string::npos) << errors[0];
  EXPECT_EQ(pair.a.run(Work::write(pair.a.memory.sge(0, 8), pair.b.memory.remote())),
            IBV_WC_SUCCESS);
}

TEST_F(OtherBuild, HasItsFabricBroughtDown) {
  const std::string name = folder.filename();
  const std::string ours = PRODUCT_FOLDER "/bin/verbatim fabric ";
  ASSERT_EQ(run((folder / "bin/verbatim").string() + " fabric up " + name), 0);
  EXPECT_EQ(run(ours + "down " + name), 0);
  EXPECT_FALSE(fs::exists(fs::path(own_fabric().parent()) / name));
  EXPECT_EQ(run(ours + "up " + name + " && " + ours + "down " + name), 0);
}

TEST_F(OtherBuild, CannotOpenTheDevice) {
  const std::string original = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", (folder / "lib/libverbatim.so").c_str(), 1);
  const Peer peer = Peer::spawn([](const Channel& /*test*/) {
    ibv_device** devices = ibv_get_device_list(nullptr);
    ASSERT_TRUE(devices != nullptr && *devices != nullptr);
    EXPECT_EQ(refusal(ibv_open_device(*devices)), EPROTO);
  });
  setenv("LD_PRELOAD", original.c_str(), 1);
}

}  // namespace
}  // namespace verbatim::test
