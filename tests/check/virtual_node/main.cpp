// virtual_node NODE.toml [check's options]: `scalebench check`, on a node that a file describes.

#include <fmt/format.h>

#include <csignal>
#include <cstdlib>
#include <optional>

#include "check/virtual_node/machine.hpp"
#include "cli/check_command.hpp"
#include "cli/parser.hpp"
#include "error/error.hpp"

namespace scalebench::test {
namespace {

// The workers start this program again, and find the node through these.
constexpr const char* kFileVariable = "SCALEBENCH_VIRTUAL_NODE";
constexpr const char* kFolderVariable = "SCALEBENCH_VIRTUAL_FOLDER";

std::unique_ptr<check::Machine> described_machine(device::Kind kind) {
  const char* file = std::getenv(kFileVariable);
  const char* folder = std::getenv(kFolderVariable);
  if (kind == device::Kind::cpu || file == nullptr || folder == nullptr) {
    return check::this_machine(device::Kind::cpu);
  }
  return std::make_unique<VirtualMachine>(NodeDescription(file), folder, true);
}

cli::ExitCode check_described_node(std::vector<std::string> words) {
  if (words.empty() || words.front().starts_with('-')) {
    throw InputError("the usage is virtual_node NODE.toml [check's options]");
  }
  std::optional<NodeFolder> folder;
  if (words.size() < 2 || words[1] != "--worker") {
    folder.emplace(NodeDescription(words.front()));
    std::fputs("virtual_node: no hardware is measured; the rates are the file's\n", stderr);
    setenv(kFileVariable, std::filesystem::absolute(words.front()).c_str(), 1);
    setenv(kFolderVariable, folder->path().c_str(), 1);
  }
  words.erase(words.begin());
  const cli::Command command = cli::check_command_on(described_machine);
  if (const auto help = cli::parse(command, words)) {
    fmt::print("{}", *help);
    return cli::ExitCode::success;
  }
  return command.run();
}

}  // namespace
}  // namespace scalebench::test

int main(int argc, char** argv) {
  using scalebench::cli::ExitCode;
  std::signal(SIGPIPE, SIG_IGN);
  try {
    return static_cast<int>(scalebench::test::check_described_node({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "virtual_node: %s\n", error.what());
    const bool bad_input = dynamic_cast<const scalebench::InputError*>(&error) != nullptr;
    return static_cast<int>(bad_input ? ExitCode::bad_input : ExitCode::failure);
  }
}
