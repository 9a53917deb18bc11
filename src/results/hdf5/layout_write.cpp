#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "results/fields.hpp"
#include "results/hdf5/check_table.hpp"
#include "results/hdf5/layout.hpp"
#include "results/scalar.hpp"

namespace scalebench::results {
namespace {

using hdf5::Storage;
using hdf5::Writer;

// Up to here each curve has arrays of its own, which a script may change in place.
constexpr std::size_t kMostSeparateCurves = 1000;

// Any other array is left out when it would hold no figure.
bool always_written(std::string_view name) {
  static const std::set<std::string_view> names{
      "nodes",      "batch_size", "images_per_sec", "images_per_sec_low", "images_per_sec_high",
      "efficiency", "rate"};
  return names.contains(name);
}

template <Numeric T>
constexpr Storage kStorage = Whole<T> ? Storage::whole : Storage::real;

struct Column {
  std::string name;
  Storage storage = Storage::real;
  std::vector<double> numbers;
  std::vector<std::string_view> texts;
};

void write_column(const Writer& group, const Column& column) {
  if (!column.texts.empty()) {
    group.array(column.name, column.texts);
  } else if (always_written(column.name) ||
             !std::ranges::all_of(column.numbers, [](double x) { return std::isnan(x); })) {
    group.array(column.name, column.numbers, column.storage);
  }
}

// One array for each field.
template <typename Record>
void write_columns(const Writer& group, const std::vector<Record>& records) {
  std::vector<Column> columns;
  for (const Record& record : records) {
    std::size_t index = 0;
    fields(record, [&]<typename T>(const char* name, const T& member) {
      if (index == columns.size()) columns.emplace_back().name = name;
      Column& column = columns[index++];
      if constexpr (Textual<T>) {
        column.texts.push_back(to_text(member));
      } else {
        column.storage = kStorage<T>;
        column.numbers.push_back(to_number(member));
      }
    });
  }
  for (const Column& column : columns) write_column(group, column);
}

struct MemberWriter {
  const Writer* group;

  void operator()(const char* name, const Textual auto& member) const {
    group->attribute(name, to_text(member));
  }

  template <Numeric T>
  void operator()(const char* name, const T& member) const {
    group->attribute(name, to_number(member), kStorage<T>);
  }

  void operator()(const char* name, const Samples& samples) const {
    if (samples.count() > 0) group->matrix(name, samples.values, samples.ranks);
  }

  void operator()(const char* name, const std::vector<double>& numbers) const {
    if (!numbers.empty()) group->array(name, numbers, Storage::real);
  }

  void operator()(const char* name, const std::map<std::string, std::string>& texts) const {
    const Writer entries = group->group(name);
    for (const auto& [key, text] : texts) entries.attribute(key, text);
  }

  template <typename Record>
  void operator()(const char* name, const std::vector<Record>& records) const {
    if (!records.empty()) write_columns(group->group(name), records);
  }
};

// Imported and predicted points have none.
bool has_details(const Point& point) {
  return point.attempts > 0 || point.steps > 0 || point.step_ms.count() > 0 ||
         !point.telemetry.empty() || !point.layers.empty() || !point.warnings.empty() ||
         !point.tuning.empty() || !std::isnan(point.step_flops);
}

void write_curve(const Writer& group, const Curve& curve) {
  fields(curve, MemberWriter{&group});
  MemberWriter{&group}("warnings", curve.warnings);
  write_columns(group, curve.points);
  if (std::ranges::none_of(curve.points, has_details)) return group.empty_group("points");
  const Writer points = group.group("points");
  for (const Point& point : curve.points) {
    if (!has_details(point)) continue;
    const Writer point_group = points.group(std::to_string(point.gpus));
    details(point, MemberWriter{&point_group});
  }
}

void write_probe(const Writer& group, const Probe& probe) {
  fields(probe, MemberWriter{&group});
  write_columns(group, probe.cases);
  std::size_t longest = 0;
  for (const ProbeCase& entry : probe.cases) longest = std::max(longest, entry.samples_ms.size());
  Samples padded{.ranks = probe.cases.size(), .values = {}};
  for (const ProbeCase& entry : probe.cases) {
    padded.values.insert(padded.values.end(), entry.samples_ms.begin(), entry.samples_ms.end());
    padded.values.insert(padded.values.end(), longest - entry.samples_ms.size(), kNoFigure);
  }
  MemberWriter{&group}("samples_ms", padded);
}

}  // namespace

void write_layout(const Writer& root, const Results& results) {
  root.attribute("format", kFormatName);
  root.attribute("format_version", kFormatVersion, Storage::whole);
  fields(results, MemberWriter{&root});

  const Writer system = root.group("system");
  fields(results.system, MemberWriter{&system});
  write_columns(system, results.system.ranks);
  if (!results.checks.empty()) write_checks(root.group("checks"), results.checks);

  // Of one width, so that the order of the names is that of the curves.
  const std::size_t digits = std::max<std::size_t>(3, std::to_string(results.curves.size()).size());
  const Writer curves = root.group("curves");
  for (std::size_t i = 0; i < results.curves.size(); ++i) {
    const std::string name = fmt::format("{:0{}}", i, digits);
    const bool many = results.curves.size() > kMostSeparateCurves;
    write_curve(many ? curves.one_of_many(name) : curves.group(name), results.curves[i]);
  }

  const Writer probes = root.group("probes");
  std::map<std::string, int> seen;
  for (std::size_t i = 0; i < results.probes.size(); ++i) {
    const Probe& probe = results.probes[i];
    const int repeat = ++seen[probe.name];
    const Writer group =
        probes.group(repeat == 1 ? probe.name : fmt::format("{}.{}", probe.name, repeat));
    group.attribute("order", static_cast<double>(i), Storage::whole);
    write_probe(group, probe);
  }
}

}  // namespace scalebench::results
