#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "report/html/sections.h"
#include "report/words.h"

namespace verbatim::report::html {
namespace {

namespace host = model::host;

constexpr size_t kOpenLines = 3;
constexpr size_t kShownSites = 50;
constexpr std::array<std::string_view, host::kSources> kSourceMeanings{
    "the core's own first level",
    "the core's own second level",
    "no data moved, but other copies had to be invalidated",
    "the shared last level",
    "DRAM",
    "another core's clean copy",
    "another core's modified copy",
    "another core's copy, which may be clean or modified"};

/// Such as "0–7, 16".
std::string ranges_of(host::ByteMask bytes) {
  std::string text;
  while (bytes != 0) {
    const int first = std::countr_zero(bytes);
    const int last = first + std::countr_one(bytes >> first) - 1;
    text += fmt::format("{}{}", text.empty() ? "" : ", ", first);
    if (last > first) text += fmt::format("–{}", last);
    bytes &= ~host::ByteMask{1} << last;
  }
  return text;
}

/// The line as eight words, with the party's bytes filled in.
Html byte_map(const host::Party& party) {
  Html words;
  for (uint64_t word = 0; word < host::kLineBytes; word += 8) {
    Html bytes;
    for (uint64_t byte = word; byte < word + 8; ++byte) {
      bytes += (party.bytes >> byte & 1) != 0 ? markup(R"(<i class="on"></i>)") : markup("<i></i>");
    }
    words += markup("<span>{}</span>", bytes);
  }
  return markup(R"(<span class="bytes {0}" role="img" title="bytes {1}">{2}</span>)",
                host::kOperationNames[party.operation], ranges_of(party.bytes), words);
}

Html line_card(const model::Profile& profile, const host::ContendedLine& line,
               Variables& variables) {
  Table table({{"Who", Table::kName},
               {"The line's 64 bytes", Table::kName},
               {"Where", Table::kText},
               {"Accesses"},
               {"Waited"},
               {"Caused"}});
  const bool falsely = line.bounces.is_false_sharing();
  for (const host::Party& party : line.parties) {
    const std::string who =
        party.agent == host::kNic ? "NIC" : fmt::format("thread {}", raw(party.agent));
    const uint64_t first = line.address + std::countr_zero(party.bytes);
    const char* operation = host::kOperationNames[party.operation];
    table.add({markup(R"(<i class="key {0}"></i><b>{1}</b> {0} {2})", operation, who,
                      falsely && &party == line.culprit() ? tag("move this", "bad") : Html()),
               byte_map(party) += markup("<small>{}</small>", variables.at(line.process, first)),
               site_of(profile, party.site), amount(party.accesses), amount(party.suffered.all),
               amount(party.caused.all)});
  }
  std::string sources;
  for (size_t source = host::kSources; source-- > 0;) {
    if (line.sources[source] == 0) continue;
    sources += fmt::format("{}{} {}", sources.empty() ? "" : ", ", amount(line.sources[source]),
                           host::kSourceNames[source]);
  }
  return table.card(
      markup("{} {}", falsely ? tag("false sharing", "bad") : tag("true sharing", "good"),
             address_of(line.address)),
      markup("in {}, between {}. Bounces: {}; {} of them false. Stall: {}.",
             process_of(profile, line.process), line.involves_nic() ? "CPU and NIC" : "cores",
             sources, percentage(share(line.bounces.falsely, line.bounces.all)),
             duration(line.bounces.stall_ns)));
}

/// The lines of one array are used alike, and one of them tells the story.
auto pattern_of(const host::ContendedLine& line) {
  std::set<std::tuple<trace::StackId, host::Operation, host::ByteMask>> pattern;
  for (const host::Party& party : line.parties)
    pattern.emplace(party.site, party.operation, party.bytes);
  return pattern;
}

Html line_cards(const model::Profile& profile) {
  const std::vector<host::ContendedLine>& lines = profile.sharing.lines;
  if (lines.empty()) return markup(R"(<p class="card note good">No line is contended.</p>)");
  Variables variables(profile);
  std::set<decltype(pattern_of({}))> shown;
  Html open;
  Html folded;
  for (const host::ContendedLine& line : lines) {
    const bool opens = shown.size() < kOpenLines && shown.insert(pattern_of(line)).second;
    (opens ? open : folded) += line_card(profile, line, variables);
  }
  if (folded.empty()) return open;
  return markup(R"({}<details><summary class="about">The next {}</summary>{}</details>)", open,
                counted(lines.size() - shown.size(), "line"), folded);
}

Html sites_card(const model::Profile& profile) {
  Table table({{"Where", Table::kText},
               {"Who", Table::kName},
               {"Waited"},
               {"False"},
               {"Stall"},
               {"Caused"},
               {"False"}});
  const std::span sites = profile.sharing.sites;
  for (const auto& [site, by_nic, operation, suffered, caused] :
       sites.first(std::min(sites.size(), kShownSites))) {
    table.add({site_of(profile, site),
               markup("{} {}", by_nic ? "NIC" : "CPU", host::kOperationNames[operation]),
               amount(suffered.all), amount(suffered.falsely), duration(suffered.stall_ns),
               amount(caused.all), amount(caused.falsely)});
  }
  return table.card("Bounces by call site", "over all lines");
}

Html sources_card(const host::Sharing& sharing) {
  Table table({{"Source", Table::kName},
               {"", Table::kText},
               {"Latency"},
               {"Cores"},
               {"", Table::kName},
               {"NIC"},
               {"", Table::kName}});
  for (size_t index = 0; index < host::kSources; ++index) {
    const auto source = static_cast<host::Source>(index);
    if (!sharing.processor.reports(source)) continue;
    const auto part_of = [&](const auto& counts) {
      return bar({{is_other_cache(source) ? "bad" : "load",
                   share(counts[index], std::accumulate(counts.begin(), counts.end(), 0.0))}});
    };
    table.add({markup("<b>{}</b>", name_of(source)),
               markup(R"(<span class="soft">{}</span>)", kSourceMeanings[index]),
               duration(sharing.processor.latency_ns(source)), amount(sharing.cores[index]),
               part_of(sharing.cores), amount(sharing.nic[index]), part_of(sharing.nic)});
  }
  return table.card("Where accesses found their lines", "registered memory only");
}

}  // namespace

Section lines_section(const model::Profile& profile) {
  Section section{"lines", "Cache lines"};
  if (!profile.cpu_observed) {
    section.body = markup(R"(<p class="card">This trace has none of the CPU's accesses, as with )"
                          "<code>--verbs-only</code>.</p>");
    return section;
  }
  section.about =
      "A line bounces when a core or the NIC must wait for it because another has used it. That is "
      "the price of a message if both use the same bytes. If they do not, the sharing is false, "
      "and padding ends it.";
  section.body =
      markup("{}{}{}", line_cards(profile), sites_card(profile), sources_card(profile.sharing));
  return section;
}

}  // namespace verbatim::report::html
