#include <gtest/gtest.h>

#include <cmath>

#include "report/html/chart.h"
#include "report/html/parts.h"

namespace verbatim::report::html::html_test {

std::string line_in(const Chart& chart) {
  const std::string source = draw(chart).source();
  const size_t first = source.find('"', source.find("<polyline")) + 1;
  return source.substr(first, source.find('"', first) - first);
}

TEST(Html, EscapesTextOnceAndMarkupNever) {
  const Html name = markup("<b>{}</b>", "<i>&\"'{}\n");
  EXPECT_EQ(markup("<p>{}</p>", name).source(), "<p><b>&#60;i&#62;&#38;&#34;&#39;{}\\x0a</b></p>");
}

TEST(Html, ShortensANameBetweenCharacters) {
  const std::string end(59, 'x');
  const model::Profile profile{.stacks = {{}, {{"nameµ" + end, "a.cpp", 1}}}};
  EXPECT_NE(site_of(profile, trace::StackId{1}).source().find(">…" + end + "<"), std::string::npos);
}

TEST(Words, RoundToThreeDigits) {
  EXPECT_EQ(amount(999), "999");
  EXPECT_EQ(amount(999'600), "1 M");
  EXPECT_EQ(byte_size(1000), "1000 B");
  EXPECT_EQ(byte_size(2 << 20), "2 MiB");
  EXPECT_EQ(duration(1234), "1.23 µs");
  EXPECT_EQ(percentage(0.0004), "<0.1%");
  EXPECT_EQ(percentage(0.12345), "12.3%");
}

TEST(Chart, PlacesPointsOnItsAxes) {
  const Chart chart{.x = {.logarithmic = true}, .series = {{"rate", {{1, 0}, {4, 9}, {16, 5}}}}};
  EXPECT_EQ(line_in(chart), "0.00,100.00 50.00,10.00 100.00,50.00 ");
}

TEST(Chart, LeavesOutWhatNoAxisCanShow) {
  Chart chart{.x = {.logarithmic = true}, .series = {{"rate", {{0, 1}, {2, NAN}, {4, INFINITY}}}}};
  EXPECT_TRUE(draw(chart).empty());
  chart.series[0].points.push_back({8, 0});
  EXPECT_EQ(line_in(chart), "0.00,100.00 ");
}

}  // namespace verbatim::report::html::html_test
