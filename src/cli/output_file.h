#pragma once

#include <sys/types.h>

#include <string>

#include "os/fd.h"

namespace verbatim::cli {

/// A file for a run's results. It is opened early, so that a wrong name stops the run, but a run
/// that does not start leaves the file as it was, or absent.
class OutputFile {
 public:
  /// `verb` begins the error's text.
  OutputFile(std::string path, mode_t mode, const std::string& verb);
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  /// Drops what an earlier run left. Call it once nothing can refuse this one.
  void begin();

  const std::string& path() const { return path_; }
  int fd() const { return file_.get(); }

 private:
  std::string path_;
  os::Fd file_;
  bool is_placeholder_;
};

/// Returns zero or an errno value.
int write_all(int fd, std::string_view bytes);

}  // namespace verbatim::cli
