#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace verbatim::subnet {

/// Takes a line apart from the left. Blanks may come before each part, and a part that is not there
/// leaves the line as it was.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  std::string_view rest() {
    text_.remove_prefix(std::min(text_.find_first_not_of(kBlanks), text_.size()));
    return text_;
  }

  bool take(std::string_view literal) {
    if (!rest().starts_with(literal)) return false;
    text_.remove_prefix(literal.size());
    return true;
  }

  /// Up to a blank, or to one of `ends`.
  std::string_view word(std::string_view ends = {}) {
    const size_t blank = rest().find_first_of(kBlanks);
    std::string_view found = text_.substr(0, blank);
    found = found.substr(0, found.find_first_of(ends));
    text_.remove_prefix(found.size());
    return found;
  }

  std::optional<uint64_t> number(int base = 10) {
    Scanner digits(rest());
    if (base == 16 && !digits.take("0x")) digits.take("0X");
    uint64_t value = 0;
    const auto [end, error] =
        std::from_chars(digits.text_.begin(), digits.text_.end(), value, base);
    if (error != std::errc{}) return std::nullopt;
    text_ = {end, text_.end()};
    return value;
  }

  std::optional<std::string_view> quoted() {
    const size_t close = rest().find('"', 1);
    if (!text_.starts_with('"') || close == std::string_view::npos) return std::nullopt;
    const std::string_view inside = text_.substr(1, close - 1);
    text_.remove_prefix(close + 1);
    return inside;
  }

 private:
  static constexpr std::string_view kBlanks = " \t\r";

  std::string_view text_;
};

}  // namespace verbatim::subnet
