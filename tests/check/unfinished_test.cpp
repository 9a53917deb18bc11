// The file is saved while the tests run, and a time limit may make any such state the last.

#include <gmock/gmock.h>

#include <set>

#include "check/described_check.hpp"
#include "check/node_tests.hpp"
#include "check/output.hpp"
#include "check/worker/worker.hpp"

namespace scalebench::test {
namespace {

// The checks that fail in any state before the tests of the links.
std::set<std::string> failures_on_the_way(const NodeDescription& node) {
  const NodeFolder folder(node);
  VirtualMachine machine(node, folder.path(), false);
  std::set<std::string> failures;
  std::function<void()> judge;
  check::NodeTests tests({[&] { check::serve(machine); }, 600}, {check::Level::standard},
                         [&] { judge(); });
  judge = [&] {
    for (const check::Row& row : rows_of({{tests.evidence()}}, check::Level::standard, {})) {
      if (row.outcome.status == check::Status::fail)
        failures.emplace(definition_of(row.check).name);
    }
  };
  tests.survey();
  judge();
  tests.test_alone();
  judge();
  return failures;
}

TEST(UnfinishedCheck, FailsNoHealthyNode) {
  for (const auto& file : std::filesystem::directory_iterator(kNodes / "healthy")) {
    EXPECT_THAT(failures_on_the_way(NodeDescription(file.path())), testing::IsEmpty()) << file;
  }
}

TEST(UnfinishedCheck, KeepsTheFaultsThatItHasFound) {
  EXPECT_THAT(failures_on_the_way(node_named("faulty/fatal-xid")), testing::ElementsAre("xid"));
}

}  // namespace
}  // namespace scalebench::test
