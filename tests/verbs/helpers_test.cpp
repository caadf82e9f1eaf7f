#include <dlfcn.h>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

/// The functions that need no device, against the stock library's, loaded where nothing hides it.
class Helpers : public testing::Test {
 protected:
  template <class Result, class Argument>
  void expect_as_stock(const char* name, Result (*ours)(Argument), const std::vector<int>& inputs) {
    static void* const library = dlmopen(LM_ID_NEWLM, "libibverbs.so.1", RTLD_NOW);
    ASSERT_NE(library, nullptr) << dlerror();
    const auto stock = reinterpret_cast<decltype(ours)>(dlsym(library, name));
    ASSERT_NE(stock, nullptr) << name;
    for (const int input : inputs) {
      const Result expected = stock(static_cast<Argument>(input));
      const Result actual = ours(static_cast<Argument>(input));
      if constexpr (std::is_pointer_v<Result>) {
        // Ours may have a name for what is newer than the installed library.
        if (std::string(expected) == "unknown") continue;
        EXPECT_STREQ(actual, expected) << name << " of " << input;
      } else {
        EXPECT_EQ(actual, expected) << name << " of " << input;
      }
    }
  }

  static std::vector<int> up_to(int last) {
    std::vector<int> values;
    for (int value = -1; value <= last; ++value) values.push_back(value);
    return values;
  }
};

TEST_F(Helpers, NameThingsAsTheStockLibraryDoes) {
  expect_as_stock("ibv_node_type_str", ibv_node_type_str, up_to(IBV_NODE_UNSPECIFIED));
  expect_as_stock("ibv_port_state_str", ibv_port_state_str, up_to(IBV_PORT_ACTIVE_DEFER));
  expect_as_stock("ibv_event_type_str", ibv_event_type_str, up_to(IBV_EVENT_WQ_FATAL));
  expect_as_stock("ibv_wc_status_str", ibv_wc_status_str, up_to(IBV_WC_TM_RNDV_INCOMPLETE));
  EXPECT_STREQ(ibv_wc_status_str(static_cast<ibv_wc_status>(31)), "unknown");
}

TEST_F(Helpers, ConvertRatesAsTheStockLibraryDoes) {
  const std::vector<int> rates = up_to(IBV_RATE_1200_GBPS);
  std::vector<int> speeds(rates.size());
  for (size_t i = 0; i < rates.size(); ++i) {
    speeds[i] = ibv_rate_to_mbps(static_cast<ibv_rate>(rates[i]));
  }
  expect_as_stock("ibv_rate_to_mult", ibv_rate_to_mult, rates);
  expect_as_stock("ibv_rate_to_mbps", ibv_rate_to_mbps, rates);
  expect_as_stock("mult_to_ibv_rate", mult_to_ibv_rate, up_to(500));
  expect_as_stock("mbps_to_ibv_rate", mbps_to_ibv_rate, speeds);
}

}  // namespace
}  // namespace verbatim::test
