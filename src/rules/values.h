#pragma once

#include <span>
#include <string>
#include <vector>

#include "os/clock.h"

/// The values in a rule. Each reader throws EINVAL with the cause, and with what would be valid.
namespace verbatim::rules {

struct Choice {
  std::string_view name;
  uint64_t value;
};
using Choices = std::span<const Choice>;

/// The user's own text, made safe for one line of a terminal.
std::string printable(std::string_view text);
std::string quoted(std::string_view text);
/// Leaves out empty parts.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// Ignores case, the difference between '-' and '_', and a prefix that the C headers have.
uint64_t read_choice(std::string_view word, std::string_view what, Choices choices,
                     std::string_view prefix = {});
/// Choices with commas between them. Their values are bits.
uint64_t read_set(std::string_view list, std::string_view what, Choices choices,
                  std::string_view prefix = {});
/// Decimal, or hexadecimal after 0x.
uint64_t read_number(std::string_view word, uint64_t least, uint64_t most);
uint64_t read_choice_or_number(std::string_view word, std::string_view what, Choices choices,
                               uint64_t most);
os::Duration read_duration(std::string_view word);
/// "0.25" or "25%".
double read_probability(std::string_view word);

}  // namespace verbatim::rules
