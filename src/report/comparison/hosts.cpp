#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "report/comparison/history_text.hpp"
#include "report/comparison/text.hpp"
#include "report/record_cells.hpp"
#include "results/naming.hpp"

// The hosts of a fleet, for people.
namespace scalebench::report {
namespace {

using analysis::Comparison;
using analysis::HostRate;
using analysis::Verdict;

constexpr std::size_t kHostsNamed = 10;

bool is_bad(const HostRate& host) {
  return host.lacks_something() || host.verdict == Verdict::slower;
}

std::string fault_of(const HostRate& host) {
  if (host.lacks_something()) return fmt::format("On {}, {}.", host.host, lack_text(host));
  return fmt::format(
      "{} is slower than the fleet: {:.2f} of the median{} for {}.", host.host, host.ratio,
      host.split ? fmt::format(" of the {} fastest hosts", host.fleet_size) : "", work_name(host));
}

std::vector<std::string> failure_sentences(const Comparison& comparison, std::size_t most) {
  std::map<std::string, const analysis::StoredFailure*> latest;
  for (const analysis::StoredFailure& failure : comparison.failures) {
    if (comparison.is_baseline(*failure.input)) continue;
    const auto*& kept = latest[failure.host.empty() ? failure.input->name : failure.host];
    if (kept == nullptr || kept->input->results.started < failure.input->results.started) {
      kept = &failure;
    }
  }
  std::vector<std::string> sentences;
  for (const auto& [name, failure] : latest) {
    if (sentences.size() == most) {
      sentences.back() += fmt::format(" Failures are stored for {} more.", latest.size() - most);
      break;
    }
    // In a history it may be long past.
    const std::string when =
        comparison.opens_on_history ? " on " + failure->input->results.started : "";
    sentences.push_back(fmt::format("{} {}{}, {}{}", failure->host.empty() ? "In" : "On", name,
                                    failure->host.empty() ? "" : when, failure->text,
                                    failure->text.ends_with('.') ? "" : "."));
  }
  return sentences;
}

}  // namespace

std::vector<const HostRate*> worst_of_each_host(const Comparison& comparison) {
  // Probes scatter more than training, so a probe stands for a host only where it is at fault.
  const auto badness = [](const HostRate* host) {
    const double ratio = std::isnan(host->ratio) ? (host->failed ? 0 : HUGE_VAL) : host->ratio;
    return std::tuple(!is_bad(*host), !is_bad(*host) && host->point == nullptr, ratio);
  };
  std::map<std::string, const HostRate*> by_host;
  for (const HostRate& host : comparison.hosts) {
    const HostRate*& worst = by_host[host.host];
    if (worst == nullptr || badness(&host) < badness(worst)) worst = &host;
  }
  std::vector<const HostRate*> ranked;
  for (const auto& entry : by_host) ranked.push_back(entry.second);
  std::ranges::stable_sort(ranked, {}, badness);
  return ranked;
}

std::string_view standing_of(const HostRate& host) {
  if (host.missing) return "missing";
  if (host.usual_gpus > 0) return "fewer GPUs";
  return host.runs > 0 ? name_of(host.verdict) : name_of(host.status);
}

Table host_table(const std::vector<const HostRate*>& hosts) {
  Table table{.key_columns = {"host", "work"}};
  for (const HostRate* host : hosts) {
    table.add({{"host", cell_of(host->host)},
               {"work", cell_of(work_name(*host))},
               {"rate", figure_cell(shown_rate(*host, host->rate))},
               {"median", figure_cell(shown_rate(*host, host->median))},
               {"unit", text_cell(shown_unit(*host))},
               {"ratio", number_cell(host->ratio, 3)},
               {"verdict", text_cell(standing_of(*host))},
               {"source", unless(results::Source::measured, host->source())}});
  }
  return table;
}

std::vector<std::string> fault_sentences(const Comparison& comparison, std::size_t most) {
  std::vector<std::string> sentences = failure_sentences(comparison, most);
  std::vector<const HostRate*> bad = worst_of_each_host(comparison);
  const std::size_t hosts = bad.size();
  std::erase_if(bad, [](const HostRate* host) { return !is_bad(*host); });
  for (std::size_t i = 0; i < std::min(bad.size(), most); ++i) {
    const std::string opening = fmt::format("Of {} hosts, {} {} out. ", hosts, bad.size(),
                                            bad.size() == 1 ? "stands" : "stand");
    sentences.push_back((i == 0 ? opening : "") + fault_of(*bad[i]));
  }
  return sentences;
}

std::vector<std::string> fleet_sentences(const Comparison& comparison) {
  if (!is_fleet(comparison)) return {};
  std::vector<std::string> sentences = fault_sentences(comparison, kHostsNamed);
  if (std::ranges::none_of(comparison.hosts, is_bad)) {
    sentences.push_back(
        fmt::format("None of the {} hosts is clearly slower than the fleet's median.",
                    worst_of_each_host(comparison).size()));
  }
  return sentences;
}

}  // namespace scalebench::report
