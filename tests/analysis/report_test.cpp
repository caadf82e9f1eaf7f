#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <sstream>

#include "os/error.h"
#include "report/formats.h"
#include "report/transfer.h"

namespace verbatim::report::report_test {

using check::Rule;

Suppressions suppressions_of(const std::string& text) {
  std::istringstream file(text);
  Suppressions suppressions;
  suppressions.read(file, "file");
  return suppressions;
}

/// A load in libc, called from the line of the program that the offset tells.
check::Finding finding_at(uint64_t in_libc, uint64_t line) {
  return {.rule = Rule::kBufferInFlight,
          .severity = check::Severity::kError,
          .stacks = {{"the load", 7, {{"/lib/libc.so.6", in_libc}, {"/lib/libpool.so.1.2", line}}}},
          .count = 1};
}

Report report_with(const std::string& suppressions, const std::string& function = "ns::fill(int)",
                   const std::string& file = "/src/pool.c") {
  const auto symbolise = [=](const check::CodeAddress& code) {
    const bool libc = code.module == "/lib/libc.so.6";
    return std::vector<Frame>{{libc ? "memcpy" : function, libc ? "" : file,
                               libc ? 0 : static_cast<uint32_t>(code.offset), code.module,
                               code.offset}};
  };
  return {symbolise, suppressions_of(suppressions)};
}

TEST(Report, FoldsByTheProgramsOwnLine) {
  Report report = report_with("");
  EXPECT_NE(report.add(finding_at(1, 10)), nullptr);
  EXPECT_EQ(report.add(finding_at(2, 10)), nullptr);
  EXPECT_NE(report.add(finding_at(1, 11)), nullptr);
  EXPECT_EQ(text_summary(report),
            "verbatim: 2 errors, 0 notes\n"
            "  /src/pool.c:10: error: buffer-in-flight, 2 times\n"
            "  /src/pool.c:11: error: buffer-in-flight, 1 time\n");
}

TEST(Suppressions, MatchByRuleFunctionOrLibrary) {
  const auto suppresses = [](const char* text) {
    Report report = report_with(text);
    report.add(finding_at(1, 10));
    return report.suppressed() == 1 && report.entries().empty();
  };
  for (const char* text :
       {"buffer-in-flight", "* function:ns::fill", "* function:ns::fill(int)", "* function:*fil?",
        "* library:libpool", "* library:libpool.so.1", "* library:/lib/libp*",
        "\xef\xbb\xbf# why\r\n\r\n\tbuffer-in-flight  function: memcpy  # why\r\n"}) {
    EXPECT_TRUE(suppresses(text)) << text;
  }
  for (const char* text : {"", "wrong-key", "wrong-key function:memcpy", "* function:ns::fil",
                           "* library:libpoo", "* library:memcpy", "# buffer-in-flight"}) {
    EXPECT_FALSE(suppresses(text)) << text;
  }
}

TEST(Suppressions, NameTheLineThatIsWrong) {
  for (const std::string line : {"race", "* fun:f", "* function:", "* f", "* :", "function:f",
                                 "# a\rwrong-key", "wrong-key\x01"}) {
    try {
      suppressions_of("wrong-key\n" + line);
      ADD_FAILURE() << line;
    } catch (const Error& error) {
      EXPECT_TRUE(std::string(error.what()).starts_with("file:2: ")) << error.what();
    }
  }
}

TEST(Formats, KeepNamesAsText) {
  Report report = report_with("", "f\x1b[2J\n\"\xc2\x9b\xff", "/src/a b#?%.c");
  const std::string text = as_text(*report.add(finding_at(1, 10)));
  EXPECT_NE(text.find("#1 f\\x1b[2J\\x0a\"\\x9b"), text.npos) << text;

  const auto json = nlohmann::json::parse(as_json(report));
  EXPECT_EQ(json["findings"][0]["stacks"][0]["frames"][1]["function"],
            "f\x1b[2J\n\"\xc2\x9b\xef\xbf\xbd");
  const auto sarif = nlohmann::json::parse(as_sarif(report, "1", "/src"));
  const auto& place = sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
  EXPECT_EQ(place["artifactLocation"]["uri"], "a%20b%23%3F%25.c");
  EXPECT_EQ(place["region"]["startLine"], 10);
}

TEST(Transfer, KeepsAPathThatIsNotUtf8) {
  check::Finding finding = finding_at(1, ~uint64_t{0});
  finding.stacks[0].frames[0].module = "/\xff";
  EXPECT_EQ(unpack(pack(finding)).stacks.at(0).frames, finding.stacks[0].frames);
}

TEST(Rules, AreListedInTheirOwnOrder) {
  for (size_t index = 0; const check::RuleText& rule : check::all_rules()) {
    EXPECT_EQ(check::rule_named(rule.name), static_cast<Rule>(index++));
  }
}

}  // namespace verbatim::report::report_test
