#include "report/suppressions.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "os/error.h"

namespace verbatim::report {
namespace {

constexpr std::string_view kBlanks = " \t\r";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

/// The name of a lambda has a '#' too, but not after a blank.
std::string_view without_comment(std::string_view text) {
  if (text.starts_with('#')) return {};
  return text.substr(0, std::min(text.find(" #"), text.find("\t#")));
}

/// The name itself, or the name up to one of the marks that start its tail.
bool fits(const std::string& pattern, const std::string& name, const char* marks) {
  if (name.empty()) return false;
  for (size_t end = 0; end != std::string::npos;) {
    end = name.find_first_of(marks, end + 1);
    const std::string head = name.substr(0, end);
    if (head == pattern || fnmatch(pattern.c_str(), head.c_str(), 0) == 0) return true;
  }
  return false;
}

}  // namespace

bool Suppressions::Line::matches(const Frame& frame) const {
  // "f" stands for "f(int)" and "f.constprop.0", and "libx" or "libx.so" for "libx.so.1.2".
  if (!function.empty()) return fits(function, frame.function, "(.");
  return fits(library, base_name(frame.module), ".") || fits(library, frame.module, ".");
}

Suppressions::Line Suppressions::parse(std::string_view text) {
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t'; };
  require(std::ranges::none_of(text, is_control), "this is not UTF-8 text with a rule a line");
  const std::string_view name = text.substr(0, text.find_first_of(kBlanks));
  Line line{check::rule_named(name)};
  if (!line.rule && name != "*") {
    std::string names;
    for (const check::RuleText& rule : check::all_rules()) names += fmt::format("{}, ", rule.name);
    fail(EINVAL, fmt::format("'{}' is not a rule; start the line with {}or *", name, names));
  }

  const std::string_view place = trimmed(text.substr(name.size()));
  if (place.empty()) return line;
  const size_t colon = std::min(place.find(':'), place.size() - 1);
  const std::string_view kind = trimmed(place.substr(0, colon));
  const std::string_view pattern = trimmed(place.substr(colon + 1));
  if ((kind != "function" && kind != "library") || pattern.empty()) {
    fail(EINVAL, fmt::format("expected function:PATTERN or library:PATTERN, not '{}'", place));
  }
  (kind == "function" ? line.function : line.library) = pattern;
  return line;
}

void Suppressions::read(std::istream& text, const std::string& name) {
  std::string whole;
  for (size_t number = 1; std::getline(text, whole); ++number) {
    if (whole.starts_with(kByteOrderMark)) whole.erase(0, kByteOrderMark.size());
    const std::string_view line = trimmed(whole);
    try {
      require(line.find('\r') == line.npos, "lines must end in LF or CRLF");
      if (!without_comment(line).empty()) lines_.push_back(parse(trimmed(without_comment(line))));
    } catch (const Error& error) {
      fail(error.code(), fmt::format("{}:{}: {}", name, number, error.what()));
    }
  }
}

bool Suppressions::cover(check::Rule rule, std::span<const Frame> frames) const {
  return std::ranges::any_of(lines_, [&](const Line& line) {
    if (line.rule.value_or(rule) != rule) return false;
    if (line.function.empty() && line.library.empty()) return true;
    return std::ranges::any_of(frames, [&](const Frame& frame) { return line.matches(frame); });
  });
}

}  // namespace verbatim::report
