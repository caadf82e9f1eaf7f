#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rules/values.h"

namespace verbatim::model {

/// A member of a NIC or of a workload, as files, options and sweeps name it.
struct Parameter {
  std::string name;
  std::string help;
  /// Throws an Error that says what would be valid.
  std::function<void(std::string_view)> set;
  std::function<std::string()> get;
  bool is_flag = false;
  /// Its values, if they are words.
  std::vector<std::string_view> words;
};

/// A whole number, which may end in K, M, G or T for a power of 1024.
uint64_t read_count(std::string_view word, uint64_t least, uint64_t most);

class Parameters : public std::vector<Parameter> {
 public:
  /// Null if there is none.
  const Parameter* find(std::string_view name) const;
  /// Its errors name the parameter.
  void set(std::string_view name, std::string_view value) const;

  /// Its values are "true" and "false".
  void add_flag(std::string name, bool& value, std::string help);
  void add_real(std::string name, double& value, double least, double most, std::string help);

  template <class Number>
  void add_count(std::string name, Number& value, uint64_t least, uint64_t most, std::string help) {
    push_back({std::move(name), std::move(help),
               [=, &value](std::string_view word) { value = read_count(word, least, most); },
               [&value] { return std::to_string(value); }});
  }

  template <class Number>
  void add_power_of_two(std::string name, Number& value, uint64_t least, uint64_t most,
                        std::string help) {
    add_count(std::move(name), value, least, most, std::move(help));
    back().set = [=, &value](std::string_view word) { value = read_power(word, least, most); };
  }

  /// `choices` must last.
  template <class Enum>
  void add_choice(std::string name, Enum& value, rules::Choices choices, std::string help) {
    push_back({std::move(name), std::move(help),
               [=, &value](std::string_view word) {
                 value = Enum(rules::read_choice(word, "known", choices));
               },
               [=, &value] { return name_in(choices, uint64_t(value)); }});
    for (const rules::Choice& choice : choices) back().words.push_back(choice.name);
  }

 private:
  static uint64_t read_power(std::string_view word, uint64_t least, uint64_t most);
  static std::string name_in(rules::Choices choices, uint64_t value);
};

}  // namespace verbatim::model
