#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "results/additions.hpp"
#include "results/records.hpp"

namespace scalebench::measure {

// One command's claim on its output, held by rank 0; a process has one at a time. A lock keeps a
// second command out. Where the file system cannot lock, a command that finds its file replaced
// moves to a new name.
class OutputFile {
 public:
  // Tries the path and writes nothing to it. An empty one stands for a new name from the GPU and
  // the time. Throws InputError, also if the path is one of the command's `inputs`.
  OutputFile(std::filesystem::path path, bool overwrite,
             const std::vector<std::string>& inputs = {});
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // The file's results. Later saves keep what the user has added to the file. Throws InputError.
  results::Results resume();

  // Throws std::system_error, and leaves the last good file.
  void save(const results::Results& results);

  // As save, for a file of another kind. It needs a path.
  void write(std::string_view bytes);

  // It may change with a save.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  class Lock;
  using Identity = std::optional<std::pair<unsigned long, long>>;  // inode and time; none if absent

  [[nodiscard]] Identity identity() const;
  void claim_new_name(const std::string& stem, const std::string& extension);
  void replace(const std::function<void()>& write_to_path);

  std::filesystem::path path_;
  std::unique_ptr<Lock> lock_;
  Identity left_as_;
  results::Additions additions_;
};

}  // namespace scalebench::measure
