#include "device/driver/kernel_log.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <string_view>

#include "posix/descriptor.hpp"
#include "text/text.hpp"

namespace scalebench::device {
namespace {

std::size_t number_at(std::string_view text) {
  std::size_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

void read_message(std::string_view message, const std::string& device, Xids& xids) {
  constexpr std::size_t kRecoveryActionChanged = 154;
  const std::size_t start = message.find("): ");
  if (start == std::string_view::npos) return;
  const std::string_view rest = message.substr(start + 3);
  // From Blackwell on, one Xid may be "Fatal" or "Nonfatal". So may an NVSwitch's.
  const bool fatal = std::ranges::count(text::split(rest, " ,"), "Fatal") > 0;
  if (message.starts_with("nvidia-nvswitch") && fatal) xids.fatal_switch_error = number_at(rest);
  if (!message.starts_with("NVRM: Xid (PCI:" + device)) return;
  const std::size_t number = std::min(number_at(rest), xids.logged.size() - 1);
  if (number == kRecoveryActionChanged) {
    // As in "from 0x0 (None) to 0x1 (GPU Reset Required)". The latest change holds.
    xids.logged[number] = xids.fatal[number] = !text::contains(rest, "to 0x0 ");
    return;
  }
  xids.logged.set(number);
  if (fatal) xids.fatal.set(number);
}

}  // namespace

double seconds_since_boot() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A record is like "4,1802,5140900,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=1234". Its third number is
// the time in microseconds.
std::optional<Xids> logged_xids(const std::filesystem::path& log, const std::string& pci_address,
                                double from_seconds) {
  const posix::Descriptor file(open(log.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (file.get() < 0) return std::nullopt;
  std::string records;
  std::array<char, 8192> record{};
  for (;;) {
    const ssize_t count = read(file.get(), record.data(), record.size());
    if (count < 0 && errno == EPIPE) continue;  // newer records have replaced the next one
    if (count <= 0) break;
    records.append(record.data(), count);
  }
  if (records.empty()) return std::nullopt;  // a container's stand-in, such as /dev/null

  const std::string device = pci_address.substr(0, pci_address.find('.'));
  Xids xids;
  for (const std::string_view line : text::split(records, "\n")) {
    if (!text::contains(line, "Xid (")) continue;
    const auto fields = text::split(line, ",");
    if (fields.size() < 3 || static_cast<double>(number_at(fields[2])) < 1e6 * from_seconds)
      continue;
    read_message(line.substr(line.find(';') + 1), device, xids);
  }
  return xids;
}

}  // namespace scalebench::device
