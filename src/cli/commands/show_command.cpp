#include <fmt/format.h>

#include <memory>

#include "cli/commands.hpp"
#include "cli/reading.hpp"
#include "report/summary.hpp"

namespace scalebench::cli {
namespace {

struct ShowOptions {
  std::vector<std::string> paths;
  report::Format format = report::Format::table;
  report::View view = report::View::point;
};

ExitCode show(const ShowOptions& options) {
  std::vector<results::Results> files;
  for (analysis::Input& input : load_inputs(options.paths)) {
    files.push_back(std::move(input.results));
  }
  if (!report::is_for_people(options.format)) {
    fmt::print("{}", report::render(report::full_table(files, options.view), options.format));
    return ExitCode::success;
  }
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (files.size() > 1) fmt::print("{}", report::render_title(options.paths[i], options.format));
    fmt::print("{}", report::describe(files[i], options.view, options.format));
  }
  return ExitCode::success;
}

}  // namespace

Command show_command() {
  auto options = std::make_shared<ShowOptions>();
  return {.name = "show",
          .summary = "Print results",
          .examples =
              "Examples:\n"
              "  scalebench show results.h5\n"
              "  scalebench show results.h5 --by layer\n"
              "  scalebench show *.h5 --format csv > all.csv",
          .options = {files_argument(options->paths), format_option(options->format),
                      view_option({"point", "gpu", "layer", "probe", "check"},
                                  "Print one row for each of these (point)", options->view)},
          .run = [options] { return show(*options); }};
}

}  // namespace scalebench::cli
