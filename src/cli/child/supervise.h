#pragma once

#include <functional>

/// Starting the user's command, which ends in a null pointer: in our place, or as our child.
namespace verbatim::cli {

/// Replaces this process. Returns an exit status, having said why, if that fails.
int become(char** command);

/// How a command ended.
class Ending {
 public:
  explicit Ending(int wait_status) : status_(wait_status) {}

  bool succeeded() const { return status_ == 0; }
  /// Returns the command's exit status, or dies of the signal that it died of.
  int pass_on() const;

 private:
  int status_;
};

/// Runs the command as a child, for those who have something to do meanwhile or afterwards.
///
/// Signals are passed on, and the child dies if we are killed. It takes over every descriptor that
/// is not close-on-exec; of those we keep only standard error, so that pipes end when it closes
/// them. `meanwhile` is called about a hundred times a second. A moment after this returns, the
/// signals that interrupt a job act on this process again. The rest stay blocked.
Ending supervise(char** command, const std::function<void()>& meanwhile = {});

}  // namespace verbatim::cli
