#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// What the analyser yields: plain data, which means the same in any process.
namespace verbatim::check {

enum class Rule : uint8_t {
  kInMessageOrder,
  kUnpublishedWrite,
  kPolledWriteFlag,
  kBufferInFlight,
  kMissingFence,
  kOverlappingWrites,
  kMixedAtomics,
  kStaleRegistration,
  kUseAfterDereg,
  kWrongKey,
  kAccessDenied,
  kForkHazard,
  kSendQueueOverflow,
  kCqOverrun,
  kReceiverNotReady,
  kMissedEvent,
  kUnackedEvents,
  kDuplicateTid,
  kUndefinedCompletionField,
};

struct RuleText {
  Rule rule;
  std::string_view name;
  std::string_view summary;
  std::string_view specification;
  std::string_view fix;
};

/// In the order of `Rule`.
std::span<const RuleText> all_rules();
inline const RuleText& text_of(Rule rule) { return all_rules()[static_cast<size_t>(rule)]; }
std::optional<Rule> rule_named(std::string_view name);

enum class Severity : uint8_t { kNote, kError };

/// Tells apart the commands that share a fabric. Zero for a process that no check has started.
enum class RunId : uint32_t {};

/// An address within an instruction, as the ELF file that holds it numbers them.
struct CodeAddress {
  std::string module;
  uint64_t offset;

  auto operator<=>(const CodeAddress&) const = default;
};

struct CallStack {
  /// What happened there, such as "the Write was posted".
  std::string role;
  uint32_t pid;
  /// Innermost first.
  std::vector<CodeAddress> frames;
};

struct Finding {
  Rule rule;
  Severity severity;
  std::string message;
  /// The bytes concerned, if there are any.
  uint64_t address;
  uint64_t length;
  /// First the access or call at fault, then what it conflicts with.
  std::vector<CallStack> stacks;
  /// How often it has happened since it was last yielded.
  uint64_t count;
  /// Of the process at fault.
  RunId run;
};

}  // namespace verbatim::check
