#include "analysis/compare/history/dates.hpp"

#include <fmt/format.h>

#include <array>
#include <cctype>
#include <optional>

#include "error/error.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

constexpr int kEarliestYear = 70;  // strptime counts from 1900, and reads "1/2/25" as the year 1

const char* skip_any(const char* text, std::string_view letters) {
  while (*text != '\0' && letters.find(*text) != std::string_view::npos) ++text;
  return text;
}

// What may follow a date: a time of day, a fraction of a second, and a zone.
std::optional<std::time_t> with_time_of_day(std::tm date, const char* text) {
  const int day = date.tm_mday;
  const std::time_t midnight = timegm(&date);
  if (date.tm_mday != day) return std::nullopt;  // such as 30 February
  text = skip_any(text, "Tt_, ");
  if (*text == '\0') return midnight;
  for (const char* format : {"%I:%M:%S %p", "%I:%M %p", "%H:%M:%S", "%H:%M", "%H%M%S"}) {
    std::tm clock{};
    const char* rest = strptime(text, format, &clock);
    if (rest == nullptr) continue;
    if (*rest == '.') rest = skip_any(rest, ".0123456789");
    const std::string zone = text::lower_case(text::trimmed(rest));
    if (!zone.empty() && zone != "z" && zone != "utc" && zone != "gmt") {
      const char* end = strptime(zone.c_str(), "%z", &clock);
      if (end == nullptr || *end != '\0') return std::nullopt;
    }
    return midnight + 60 * (60 * clock.tm_hour + clock.tm_min) + clock.tm_sec - clock.tm_gmtoff;
  }
  return std::nullopt;
}

std::optional<std::time_t> time_of(const std::string& text, bool day_first) {
  const auto either = [&](const char* day, const char* month) { return day_first ? day : month; };
  for (const char* format :
       {"%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d-%b-%Y",
        "%d-%b-%y", "%b %d, %Y", "%b %d %Y", "%a, %d %b %Y", either("%d/%m/%Y", "%m/%d/%Y"),
        either("%d/%m/%y", "%m/%d/%y"), either("%d-%m-%Y", "%m-%d-%Y"), "%4Y%2m%2d"}) {
    std::tm date{};
    const char* rest = strptime(text.c_str(), format, &date);
    if (rest == nullptr || date.tm_year < kEarliestYear || std::isdigit(*rest & 0xff) != 0)
      continue;
    if (const auto time = with_time_of_day(date, rest)) return time;
  }
  return std::nullopt;
}

}  // namespace

std::map<std::string, std::time_t> times_of(const std::set<std::string>& dates) {
  constexpr std::string_view kAdvice = "write dates as 2025-03-02 or 2025-03-02T14:30:00Z";
  std::array<std::map<std::string, std::time_t>, 2> times;  // with the month first, and the day
  std::string in_doubt;
  for (const std::string& date : dates) {
    const std::array readings{time_of(date, false), time_of(date, true)};
    if (!readings[0] && !readings[1]) {
      throw InputError(fmt::format("'{}' in the column `started` is not a date; {}",
                                   text::shortened(date, 60), kAdvice));
    }
    if (readings[0] != readings[1] && in_doubt.empty()) in_doubt = date;
    for (const int order : {0, 1}) {
      if (readings[order]) times[order][date] = *readings[order];
    }
  }
  if (in_doubt.empty() || (times[0].size() == dates.size()) != (times[1].size() == dates.size())) {
    return times[0].size() == dates.size() ? times[0] : times[1];
  }
  throw InputError(
      fmt::format("'{}' in the column `started` could start with the day or with the month; {}",
                  text::shortened(in_doubt, 60), kAdvice));
}

}  // namespace scalebench::analysis
