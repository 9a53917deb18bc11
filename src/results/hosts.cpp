#include "results/hosts.hpp"

#include <fmt/format.h>

#include <cstddef>
#include <set>
#include <string_view>

namespace scalebench::results {

std::string hosts_of_first(const System& system, int ranks) {
  constexpr std::size_t kLongestList = 900;
  std::set<std::string_view> seen;
  std::string list;
  std::size_t left_out = 0;
  for (const RankRecord& rank : system.ranks) {
    if (ranks-- <= 0) break;
    if (rank.host.empty() || !seen.insert(rank.host).second) continue;
    if (left_out > 0 || (!list.empty() && list.size() + rank.host.size() > kLongestList)) {
      ++left_out;
    } else {
      list += (list.empty() ? "" : ",") + rank.host;
    }
  }
  return left_out == 0 ? list : fmt::format("{} and {} more", list, left_out);
}

std::string host_ranges(const std::vector<std::string_view>& hosts) {
  // The name with its last number raised by one, which keeps its leading zeros.
  const auto next_name = [](std::string name) {
    std::size_t at = name.find_last_of("0123456789");
    for (; at < name.size() && name[at] == '9'; --at) name[at] = '0';
    if (at < name.size() && name[at] >= '0' && name[at] < '9') {
      ++name[at];
      return name;
    }
    return name.insert(at + 1, "1");
  };
  std::string list;
  for (std::size_t first = 0, last = 0; first < hosts.size(); first = ++last) {
    while (last + 1 < hosts.size() && hosts[last + 1] == next_name(std::string(hosts[last])))
      ++last;
    list.append(first == 0 ? "" : ", ").append(hosts[first]);
    if (last > first) list.append(last == first + 1 ? ", " : " to ").append(hosts[last]);
  }
  return list;
}

std::string hosts_of(const Results& results, const Point& point) {
  return point.hosts.empty() ? hosts_of_first(results.system, point.gpus) : point.hosts;
}

std::string start_of(const Results& results, const Point& point) {
  // A file with no ranks holds the time of its import or prediction, not that of a run.
  return point.started.empty() && !results.system.ranks.empty() ? results.started : point.started;
}

}  // namespace scalebench::results
