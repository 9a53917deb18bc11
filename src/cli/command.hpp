#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

// Commands describe their options as plain data, so that only parser.cpp compiles CLI11.
namespace scalebench::cli {

// A command may also throw: InputError gives bad_input, and anything else failure.
enum class ExitCode : std::uint8_t { success = 0, failure = 1, bad_input = 2, gate = 3 };

struct Option {
  std::string names;       // "-o,--output"; with no dash, such as "FILE", it is positional
  std::string value_name;  // empty for a flag, in [] if optional; a missing value is "true"
  std::string help;        // empty hides the option
  // Called with each value. The parser puts the option's name before an InputError's text.
  std::function<void(const std::string&)> set;
  // May be repeated, or as a positional takes all that is left. Otherwise the repeats of a LIST are
  // joined, and of any other option the last counts.
  bool many = false;
  bool required = false;
  std::string excludes{};  // an option, such as "--resume", that cannot be given with this one
};

inline bool is_positional(const Option& option) { return !option.names.starts_with('-'); }

using Options = std::vector<Option>;

// The options' setters and `run` share their state, usually through a captured shared_ptr.
struct Command {
  std::string name;
  std::string summary;
  std::string examples;  // the end of its help
  Options options;
  std::function<ExitCode()> run;
  bool uses_mpi = false;      // so that bad usage is reported by one rank only
  bool takes_config = false;  // adds --config, whose TOML keys are the long options' names
};

}  // namespace scalebench::cli
