#include "report/html/parts.h"

#include <algorithm>

#include "report/frame.h"

namespace verbatim::report::html {
namespace {

constexpr std::array kColumnStyles{"", "name", "text"};
/// Of a name in a table.
constexpr size_t kMaxBriefName = 60;

/// Without parameters or anonymous namespaces, and with no more than its end if it is long.
std::string brief(std::string name) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  for (size_t at; (at = name.find(kAnonymous)) != std::string::npos;) {
    name.erase(at, kAnonymous.size());
  }
  if (const size_t last = name.rfind(')'); last != std::string::npos) {
    const size_t first = name.find('(');
    if (first < last) name.erase(first, last + 1 - first);
  }
  if (name.size() <= kMaxBriefName) return name;
  const auto starts_character = [](unsigned char byte) { return (byte & 0xc0) != 0x80; };
  return "…" + std::string(std::find_if(name.end() - kMaxBriefName, name.end(), starts_character),
                           name.end());
}

}  // namespace

void Table::add(const std::vector<Html>& cells) {
  Html row;
  for (size_t column = 0; const Html& cell : cells) {
    row += markup(R"(<td class="{}">{}</td>)", kColumnStyles[columns_.at(column++).kind], cell);
  }
  rows_ += markup("<tr>{}</tr>\n", row);
}

Html Table::card(const Html& title, const Html& remark) const {
  if (rows_.empty()) return {};
  Html headings;
  for (const auto& [heading, kind] : columns_) {
    headings += markup(R"(<th class="{}">{}</th>)", kColumnStyles[kind], heading);
  }
  return markup(R"(<div class="card"><div class="title"><h3>{}</h3><small>{}</small></div>)"
                R"(<div class="rows"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table>)"
                "</div></div>\n",
                title, remark, headings, rows_);
}

Html code(std::string_view text) { return markup("<code>{}</code>", text); }

Html tag(std::string_view text, std::string_view style) {
  return markup(R"(<span class="tag {}">{}</span>)", style, text);
}

Html bar(std::initializer_list<Stretch> stretches) {
  Html html;
  for (const auto& [style, share] : stretches) {
    html += markup(R"(<i class="{}" style="width:{:.1f}%"></i>)", style, 100 * share);
  }
  return markup(R"(<span class="bar">{}</span>)", html);
}

Html site_of(const model::Profile& profile, model::Profile::Site site) {
  const std::span frames = profile.frames(site);
  const trace::SourceFrame* own = trace::culprit_of(frames);
  if (own == nullptr) return markup(R"(<span class="soft">not recorded</span>)");
  Html stack;
  for (const trace::SourceFrame& frame : frames) {
    stack += markup("<li>{} <small>{}</small></li>",
                    code(frame.function.empty() ? "??" : frame.function), code(frame.location()));
  }
  return markup(R"(<details><summary>{} <bdi class="soft">{}</bdi></summary>)"
                R"(<ol class="stack">{}</ol></details>)",
                code(base_name(own->location())), brief(own->function), stack);
}

Html process_of(const model::Profile& profile, trace::Pid process) {
  if (process == trace::Pid{}) return "a peer";
  const auto named = profile.programs.find(process);
  return markup("<bdi>{}</bdi> {}", named != profile.programs.end() ? named->second : "process",
                raw(process));
}

Html address_of(uint64_t address) { return code(fmt::format("{:#x}", address)); }

Variables::Variables(const model::Profile& profile) {
  for (const auto& region : profile.variables) {
    bases_[region.process][region.module] = region.address - region.offset;
  }
}

Html Variables::at(trace::Pid process, uint64_t address) {
  for (const auto& [module, base] : bases_[process]) {
    const std::string name = symbols_.variable_at({module, address - base});
    if (!name.empty()) return code(brief(name));
  }
  return {};
}

}  // namespace verbatim::report::html
