#include "rules/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "os/error.h"

namespace verbatim::rules {
namespace {

bool same_word(std::string_view a, std::string_view b) {
  const auto fold = [](unsigned char c) { return c == '-' ? '_' : std::tolower(c); };
  return std::ranges::equal(a, b, {}, fold, fold);
}

/// Takes a number that is not negative from the front of `word`. Gives NaN if there is none.
double take_decimal(std::string_view& word) {
  double value = NAN;
  const char* end = std::from_chars(word.data(), word.data() + word.size(), value).ptr;
  word.remove_prefix(end - word.data());
  return std::signbit(value) ? NAN : value;
}

}  // namespace

std::string printable(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string result;
  for (const unsigned char c : text.substr(0, kLongest)) {
    result += std::isprint(c) != 0 ? std::string(1, char(c)) : fmt::format("\\x{:02x}", c);
  }
  return text.size() > kLongest ? result + "..." : result;
}

std::string quoted(std::string_view text) { return "'" + printable(text) + "'"; }

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

uint64_t read_choice(std::string_view word, std::string_view what, Choices choices,
                     std::string_view prefix) {
  const bool prefixed = same_word(word.substr(0, prefix.size()), prefix);
  std::vector<std::string_view> names;
  for (const Choice& choice : choices) {
    if (same_word(word.substr(prefixed ? prefix.size() : 0), choice.name)) return choice.value;
    names.push_back(choice.name);
  }
  fail(EINVAL,
       fmt::format("{} is not {}; choose from {}", quoted(word), what, fmt::join(names, ", ")));
}

uint64_t read_set(std::string_view list, std::string_view what, Choices choices,
                  std::string_view prefix) {
  uint64_t bits = 0;
  for (const std::string_view word : split(list, ",")) {
    bits |= read_choice(word, what, choices, prefix);
  }
  return bits != 0 ? bits : read_choice(list, what, choices, prefix);
}

uint64_t read_number(std::string_view word, uint64_t least, uint64_t most) {
  const bool hexadecimal = word.starts_with("0x") || word.starts_with("0X");
  const char* last = word.data() + word.size();
  uint64_t value = 0;
  const auto [end, error] =
      std::from_chars(word.data() + (hexadecimal ? 2 : 0), last, value, hexadecimal ? 16 : 10);
  if (error != std::errc() || end != last || value < least || value > most) {
    fail(EINVAL, fmt::format("{} is not a whole number from {} to {}", quoted(word), least, most));
  }
  return value;
}

uint64_t read_choice_or_number(std::string_view word, std::string_view what, Choices choices,
                               uint64_t most) {
  if (word.find_first_of("0123456789") == 0) return read_number(word, 0, most);
  return read_choice(word, fmt::format("{} or a number", what), choices);
}

os::Duration read_duration(std::string_view word) {
  constexpr auto kUnits =
      std::to_array<Choice>({{"us", 1'000}, {"ms", 1'000'000}, {"s", 1'000'000'000}});
  constexpr double kDay = 86'400e9;
  std::string_view unit = word;
  const double count = take_decimal(unit);
  const auto* known = std::ranges::find(kUnits, unit, &Choice::name);
  const double nanoseconds = known != kUnits.end() ? count * double(known->value) : NAN;
  if (std::isnan(nanoseconds) || nanoseconds > kDay) {
    fail(EINVAL, quoted(word) + " is not a time of up to a day in us, ms or s, such as 5ms");
  }
  return os::Duration(std::llround(nanoseconds));
}

double read_probability(std::string_view word) {
  std::string_view rest = word;
  const double count = take_decimal(rest);
  const double value = rest == "%" ? count / 100 : rest.empty() ? count : NAN;
  if (std::isnan(value) || value > 1) {
    fail(EINVAL, quoted(word) + " is not a probability, such as 0.05 or 5%");
  }
  return value;
}

}  // namespace verbatim::rules
