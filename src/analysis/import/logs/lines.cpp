#include "analysis/import/logs/lines.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "results/records.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

using text::contains;
using text::trimmed;

// Longer lines are dumps of graphs or tensors; no figure stands that far in.
constexpr std::size_t kLongestLine = 1 << 16;
constexpr std::size_t kLongestName = 200;
constexpr std::size_t kLongestDate = 20;  // "[Mon, 26 Jul 2021 "
constexpr int kMostWrappings = 8;
constexpr std::string_view kDigits = "0123456789";
constexpr std::size_t kNowhere = std::string_view::npos;

std::string without_colours(std::string_view line) {
  std::string plain;
  bool in_code = false;
  for (const char letter : line) {
    in_code = in_code || letter == '\x1b';
    if (!in_code) plain += letter;
    in_code = in_code && std::isalpha(letter & 0xff) == 0;
  }
  return plain;
}

// In `shape`, 0 stands for any digit.
bool starts_like(std::string_view text, std::string_view shape) {
  return std::ranges::equal(text.substr(0, shape.size()), shape, [](char letter, char wanted) {
    return wanted == '0' ? letter >= '0' && letter <= '9' : letter == wanted;
  });
}

std::size_t end_of(std::string_view text, std::string_view letters, std::size_t start) {
  return std::min(text.find_first_not_of(letters, start), text.size());
}

// Each of these gives the length of a wrapping that starts the text, or 0.

// A time of day behind a date in any spelling, or the seconds since 1970.
std::size_t timestamp(std::string_view text) {
  if (starts_like(text, "0000000000.000")) return end_of(text, "0123456789.", 0);
  const std::size_t colon = text.substr(0, kLongestDate + 3).find(':');
  if (colon == kNowhere || colon < 2 || !starts_like(text.substr(colon - 2), "00:00:00")) return 0;
  if (contains(text.substr(0, colon), "]")) return 0;  // a rank's tag comes first
  if (colon > 2 && !contains(" \tT[_", text.substr(colon - 3, 1))) return 0;
  std::size_t end = end_of(text, "0123456789:.,+-Z", colon);
  // As `date` and Open MPI print it, the year comes last.
  if (std::isalpha(text[text.starts_with('[') ? 1 : 0] & 0xff) != 0 &&
      starts_like(text.substr(end), " 0000")) {
    end += 5;
  }
  if (text.starts_with('[')) end = std::min(text.find(']', end), text.size());
  return end_of(text, "]:", end);
}

// GitHub's `gh run view --log` puts the job and the step, each with a tab, before its timestamp.
std::size_t job_and_step(std::string_view text) {
  const std::size_t tab = text.substr(0, kLongestName).rfind('\t', text.find("Z "));
  return tab != kNowhere && starts_like(text.substr(tab + 1), "0000-00-00T00:") ? tab + 1 : 0;
}

// Such as "[1,0]", "<stdout>:", "[pod/a]", Ray's "(Worker pid=7)", or Kubernetes's "stdout F".
std::size_t marker(std::string_view text) {
  const std::string_view start = text.substr(0, kLongestName);
  if (text.starts_with("stdout F ") || text.starts_with("stderr F ")) return 9;
  if (text.starts_with('#') || text.starts_with('>')) return 1;
  std::size_t close = kNowhere;
  if (text.starts_with('[')) close = start.find(']');
  if (text.starts_with('<')) close = start.find('>');
  if (text.starts_with('(') && contains(before(start, ")"), "pid=")) close = start.find(')');
  return close == kNowhere ? 0 : end_of(text, ":", close + 1);
}

// srun's "3: ", pdsh's "node-a: ", or Compose's "worker_1 | ".
std::size_t host_label(std::string_view text) {
  const std::string_view word = text.substr(0, text.substr(0, kLongestName).find_first_of(" :"));
  const std::string_view rest = text.substr(word.size());
  if (word.find_first_of("0123456789-") == kNowhere || contains(word, "\t")) return 0;
  if (rest == ":" || rest.starts_with(": ")) return word.size() + 1;
  const std::size_t bar = end_of(text, " ", word.size());
  return text.substr(bar).starts_with('|') ? bar + 1 : 0;
}

// Unlike "[INFO]" or "[12.5]", a rank's tag is the same on each of that rank's lines.
bool is_rank_tag(std::string_view tag) {
  return tag.starts_with('[') && tag.find_first_of(kDigits) != kNowhere &&
         tag.find_first_of(". ") == kNowhere;
}

Line unwrapped(std::string_view text) {
  Line line;
  text.remove_prefix(job_and_step(text));
  for (int layer = 0; layer < kMostWrappings && !trimmed(text).empty(); ++layer) {
    text = trimmed(text);
    std::size_t length = timestamp(text);
    if (length == 0) {
      const std::size_t label = host_label(text);
      length = std::max(marker(text), label);
      if (length == 0) break;
      if (line.source.empty() && (length == label || is_rank_tag(text.substr(0, length)))) {
        line.source = text.substr(0, length);
      }
    }
    text.remove_prefix(length);
  }
  line.text = trimmed(text);
  return line;
}

// What Docker's, journald's or a cloud's JSON record holds.
std::optional<std::string> container_message(std::string_view line) {
  if (!line.starts_with('{')) return std::nullopt;
  const auto record = nlohmann::json::parse(line, nullptr, false);
  for (const char* key : {"log", "message", "MESSAGE", "textPayload"}) {
    if (record.contains(key) && record[key].is_string()) return record[key].get<std::string>();
  }
  return std::nullopt;
}

void split_lines(std::string_view text, const std::function<void(std::string_view, bool)>& read) {
  while (!text.empty()) {
    const std::size_t length =
        std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }) - text.begin();
    if (length > 0) read(text.substr(0, std::min(length, kLongestLine)), length < text.size());
    text.remove_prefix(std::min(length + 1, text.size()));
  }
}

}  // namespace

void for_each_line(std::string_view text, const std::function<void(const Line&)>& read) {
  std::string continued;
  const auto read_plain = [&](std::string_view raw, bool ended) {
    // A log that was copied from a web page may have no-break spaces.
    const bool marked = contains(raw, "\x1b") || contains(raw, "\u00a0");
    const std::string plain = marked ? text::replaced(without_colours(raw), "\u00a0", " ") : "";
    Line line = unwrapped(marked ? plain : raw);
    line.ended = ended;
    if (line.text.ends_with('\\') && continued.size() < kLongestLine) {
      continued.append(line.text.substr(0, line.text.size() - 1)).append(" ");
    } else if (!continued.empty()) {
      const std::string whole = std::exchange(continued, {}).append(line.text);
      read({whole, line.source, ended});
    } else if (!line.text.empty()) {
      read(line);
    }
  };
  split_lines(text, [&](std::string_view raw, bool ended) {
    const auto message = container_message(raw);
    if (!message) return read_plain(raw, ended);
    split_lines(*message, [&](std::string_view inner, bool /*ended*/) { read_plain(inner, true); });
  });
}

std::string_view after(std::string_view line, std::string_view key) {
  const std::size_t at = line.find(key);
  return at == kNowhere ? "" : trimmed(line.substr(at + key.size()));
}

std::string_view before(std::string_view text, std::string_view key) {
  return trimmed(text.substr(0, text.find(key)));
}

double leading_number(std::string_view text) {
  double value = results::kNoFigure;
  std::from_chars(text.begin(), text.end(), value);
  return value;
}

std::optional<int> leading_count(std::string_view text) {
  const double value = leading_number(text);
  const bool fits = value >= 1 && value <= results::kMaxGpus && value == std::trunc(value);
  return fits ? std::optional(static_cast<int>(value)) : std::nullopt;
}

std::string name_in_log(std::string_view text) {
  return std::string(trimmed(text::printable(text.substr(0, kLongestName))));
}

}  // namespace scalebench::analysis
