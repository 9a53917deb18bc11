#include "cli/parser.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "cli/config.hpp"
#include "cli/manual.hpp"
#include "cli/reading.hpp"
#include "cli/values.hpp"
#include "cluster/launcher.hpp"
#include "error/error.hpp"

namespace scalebench::cli {
namespace {

// Values as they were typed, by the option's long name.
using Given = std::map<std::string, std::vector<std::string>>;

std::string long_name(const Option& option) { return to_list(option.names).back(); }

std::vector<std::string> listed_names(const Options& options) {
  std::vector<std::string> names;
  for (const Option& option : options) {
    if (!is_positional(option) && !option.help.empty()) names.push_back(long_name(option));
  }
  return names;
}

CLI::Option* declare(CLI::App& app, const Option& option) {
  CLI::Option* declared =
      option.value_name.empty() ? app.add_flag(option.names) : app.add_option(option.names);
  declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (option.value_name.starts_with('[')) declared->expected(0, 1)->default_str("true");
  if (is_positional(option)) {
    declared->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    if (option.many) declared->expected(1, -1)->allow_extra_args();
  }
  return declared;
}

void refuse_extras(const Command& command, const std::vector<std::string>& extras) {
  for (const std::string& word : extras) {
    if (word == "--") continue;
    if (!word.starts_with('-')) {
      throw InputError(fmt::format(
          "unexpected argument '{}'; lists take commas and no spaces. See scalebench {} --help",
          word, command.name));
    }
    std::vector<std::string> names = listed_names(command.options);
    names.emplace_back(command.takes_config ? "--config" : "--help");
    const std::string name = word.substr(0, word.find('='));
    throw InputError(fmt::format("unknown option {}{} See scalebench {} --help", name,
                                 did_you_mean(name, names), command.name));
  }
}

Given given_in_config(const Options& options, const std::string& config) {
  std::vector<std::string> keys;
  for (const std::string& name : listed_names(options)) keys.push_back(name.substr(2));
  Given given;
  for (const auto& [key, value] : read_config(config, keys)) given["--" + key] = {value};
  return given;
}

// A script may override an earlier value on purpose, so this is no error.
const std::string& last_value(const std::string& name, const std::vector<std::string>& values) {
  const bool differ = std::ranges::count(values, values.back()) < std::ssize(values);
  if (differ && cluster::find_launcher(cluster::current_environment()).task == 0) {
    print_notices({fmt::format("{} takes one value, and was given {}; only the last, '{}', is used",
                               name, values.size(), values.back())});
  }
  return values.back();
}

void apply(const Options& options, const Given& given, const std::string& origin) {
  for (const Option& option : options) {
    const std::string name = long_name(option);
    const auto values = given.find(name);
    if (values == given.end()) continue;
    if (given.contains(option.excludes)) {
      throw InputError(fmt::format("{}give {} or {}, not both", origin, name, option.excludes));
    }
    try {
      if (option.many) {
        for (const std::string& value : values->second) option.set(value);
      } else if (option.value_name == "LIST") {
        option.set(fmt::to_string(fmt::join(values->second, ",")));
      } else {
        option.set(last_value(name, values->second));
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}{}: {}", origin, name, error.what()));
    }
  }
}

}  // namespace

std::optional<std::string> parse(const Command& command, std::vector<std::string> words) {
  CLI::App app(command.summary, "scalebench " + command.name);
  app.allow_extras();
  std::string config;
  if (command.takes_config) app.add_option("--config", config)->take_last();
  std::map<std::string, const CLI::Option*> declared;
  for (const Option& option : command.options) declared[long_name(option)] = declare(app, option);

  std::ranges::reverse(words);  // CLI11 takes them from the back
  try {
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    return help_text(command);
  } catch (const CLI::ParseError& error) {
    throw InputError(fmt::format("{}. See scalebench {} --help", error.what(), command.name));
  }
  refuse_extras(command, app.remaining());

  Given flags;
  for (const auto& [name, option] : declared) {
    if (option->count() > 0) flags[name] = option->results();
  }
  Given configured = config.empty() ? Given{} : given_in_config(command.options, config);
  for (const Option& option : command.options) {
    const std::string name = long_name(option);
    if (flags.contains(name)) configured.erase(option.excludes);
    if (flags.contains(option.excludes)) configured.erase(name);
    if (option.required && !flags.contains(name) && !configured.contains(name)) {
      throw InputError(fmt::format("{} is required. See scalebench {} --help", name, command.name));
    }
  }
  apply(command.options, configured, config + ": ");
  apply(command.options, flags, "");
  return std::nullopt;
}

}  // namespace scalebench::cli
