#pragma once

#include <string>
#include <utility>
#include <vector>

#include "analysis/import/import.hpp"
#include "results/work.hpp"

// A file as a flat list of rates, from which fleets and histories are made.
namespace scalebench::analysis {

// Named facts, in the same order for every record.
using Traits = std::vector<std::pair<std::string, std::string>>;

// What one host gave in one run: a point, or its slowest GPU in a case of a probe.
struct Reading {
  std::string host;  // several, with commas, for a point that spans nodes; empty if not known
  std::string card;  // as card_named gives it
  const Input* input = nullptr;
  const results::Curve* curve = nullptr;  // these two, or the next two
  const results::Point* point = nullptr;
  const results::Probe* probe = nullptr;
  const results::ProbeCase* entry = nullptr;
  results::Status status = results::Status::ok;
  double rate = results::kNoFigure;
  int host_gpus = 0;  // all that the host had in that file; 0 if not known

  [[nodiscard]] bool has_rate() const {
    return status == results::Status::ok && results::is_rate(rate);
  }
  [[nodiscard]] const std::string& label() const { return curve ? curve->label : probe->label; }
  [[nodiscard]] const std::string& gpu() const { return curve ? curve->gpu : probe->gpu; }
  [[nodiscard]] results::Source source() const { return curve ? curve->source : probe->source; }
};

// One name for a model of GPU, however it is spelled.
std::string card_named(const std::string& gpu);

// Leaves out the cases that were not supported, or were timed just once.
std::vector<Reading> readings_in(const Input& input);

// Equal for readings that healthy hosts would give alike. Points sort before probes.
struct Task {
  std::string probe_case;
  results::Work work;
  Traits setup;  // the card, the program and the method, but not the link

  explicit Task(const Reading& reading);
  auto operator<=>(const Task&) const = default;
};

// As the file spells it; empty if the file does not say.
std::string start_of(const Reading& reading);

// Empty for a case between two nodes, which belongs to neither.
std::string host_of(const results::System& system, const results::ProbeCase& entry);

// How the point was run: the method and the link.
Traits method_of(const results::Curve& curve, const results::Point& point);

std::string work_name(const Reading& reading);

// Such as "gemm fp16, size 4096".
std::string case_name(const results::Probe& probe, const results::ProbeCase& entry);

// A failed check, an alarm, a result that was wrong, or a run that did not end.
struct StoredFailure {
  std::string host;  // empty if not known
  const Input* input = nullptr;
  std::string text;
};

std::vector<StoredFailure> failures_in(const Input& input);

}  // namespace scalebench::analysis
