#include "rules/file.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include "rules/values.h"

namespace verbatim::rules {
namespace {

constexpr int64_t kVersion = 1;
/// Several times what a fabric's whole table of rules takes.
constexpr size_t kMaxFileBytes = 4U << 20;
/// The parser recurses for each part of a dotted key, with no limit of its own.
constexpr long kMaxDots = 16384;

class FileReader {
 public:
  explicit FileReader(std::string_view name) : name_(name) {}

  std::vector<fabric::FaultRule> read(std::string_view text, std::optional<uint64_t> seed) {
    try {
      require(std::ranges::count(text, '.') <= kMaxDots, "the file has over 16384 dots");
      return read(toml::parse(text), seed);
    } catch (const toml::parse_error& error) {
      fail(EINVAL, fmt::format("{}:{}: this is not TOML in UTF-8: {}", name_,
                               error.source().begin.line, printable(error.description())));
    } catch (const Error& error) {
      fail(EINVAL, fmt::format("{}:{}: {}", name_, line_, error.what()));
    }
  }

 private:
  /// Notes what any error from now on is about.
  const toml::node* at(const toml::node* node) {
    line_ = node != nullptr ? node->source().begin.line : 1;
    return node;
  }

  std::vector<fabric::FaultRule> read(const toml::table& file, std::optional<uint64_t> seed) {
    const toml::node* version = at(file.get("version"));
    require(version != nullptr, "the file must start with 'version = 1'");
    require(version->value_exact<int64_t>() == kVersion, "this Verbatim reads only 'version = 1'");
    for (const auto& [key, value] : file) {
      if (key == "version" || key == "seed" || key == "rules") continue;
      at(&value);
      fail(EINVAL, quoted(key) + " is not a key of this file; choose from version, seed, rules");
    }
    if (const toml::node* own = at(file.get("seed"))) {
      const int64_t value = own->value_exact<int64_t>().value_or(-1);
      require(value >= 0, "seed must be a whole number, and not negative");
      seed = seed.value_or(value);
    }
    constexpr const char* kShape =
        R"(rules must be a list of strings, as in rules = ["drop nth=3"])";
    const toml::node* list = at(file.get("rules"));
    require(list != nullptr && list->is_array(), kShape);
    std::vector<fabric::FaultRule> rules;
    for (const toml::node& rule : *list->as_array()) {
      require(at(&rule)->is_string(), kShape);
      rules.push_back(parse_rule(rule.as_string()->get(), seed.value_or(kDefaultSeed)));
    }
    return rules;
  }

  std::string_view name_;
  uint32_t line_ = 1;
};

}  // namespace

std::vector<fabric::FaultRule> parse_file(std::string_view toml, std::string_view name,
                                          std::optional<uint64_t> seed) {
  return FileReader(name).read(toml, seed);
}

std::vector<fabric::FaultRule> read_file(const std::string& path, std::optional<uint64_t> seed) {
  const os::Fd file = os::open_file(path, O_RDONLY);
  std::string text(kMaxFileBytes + 1, '\0');
  for (size_t size = 0; size < text.size();) {
    const long more = os::sys_retry(SYS_read, file.get(), &text[size], text.size() - size);
    if (checked(more, ("read " + path).c_str()) == 0) {
      return parse_file({text.data(), size}, path, seed);
    }
    size += more;
  }
  fail(EFBIG, path + " is over 4 MiB, which is more than a fabric's rules can fill");
}

}  // namespace verbatim::rules
