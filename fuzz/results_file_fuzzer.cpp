#include <algorithm>
#include <cstring>

#include "analysis/predict/prediction.hpp"
#include "fuzz/fuzzing.hpp"
#include "results/fields.hpp"
#include "results/file.hpp"
#include "results/hdf5/layout.hpp"
#include "results/scalar.hpp"
#include "tests/support/sample_results.hpp"

// Checksums stop nearly every change to a file's bytes before our code sees it. So an input that
// does not start as HDF5 does is a list of edits to the records of a sound file.
namespace {

using namespace scalebench;

// Two bytes choose the member and eight are its new value.
constexpr std::size_t kEditBytes = 10;

struct Editor {
  std::size_t countdown;
  std::string_view value;

  template <typename T>
  void operator()(const char* /*name*/, T& member) {
    if constexpr (std::same_as<T, std::vector<results::Warning>> ||
                  std::same_as<T, std::vector<results::GpuRecord>> ||
                  std::same_as<T, std::vector<results::LayerRecord>>) {
      for (auto& record : member) results::fields(record, *this);
    } else if (countdown-- == 0) {
      change(member);
    }
  }

  template <typename T>
  void change(T& member) const {
    double number = 0;
    int whole = 0;
    std::memcpy(&number, value.data(), sizeof number);
    std::memcpy(&whole, value.data(), sizeof whole);
    if constexpr (std::is_enum_v<T>) {
      constexpr int kNamed = std::same_as<T, results::Scaling> ? 2
                             : std::same_as<T, results::Shard> ? 3
                                                               : 4;
      member = static_cast<T>((whole & 0xff) % kNamed);
    } else if constexpr (results::Textual<T>) {
      member = value.substr(0, value.find('\0'));
    } else if constexpr (results::Numeric<T>) {
      results::from_number(results::Whole<T> && !std::isnan(number) ? whole : number, member);
    } else if constexpr (std::same_as<T, results::Samples>) {
      member = {1 + (whole & 3U), std::vector(1 + (whole & 3U), number)};
    } else {
      member.clear();
    }
  }
};

void apply_edit(std::string_view edit, results::Results& file) {
  Editor editor{((edit[0] & 0xffU) << 8 | (edit[1] & 0xffU)) % 1024, edit.substr(2)};
  for (results::RankRecord& rank : file.system.ranks) results::fields(rank, editor);
  for (results::Curve& curve : file.curves) {
    results::fields(curve, editor);
    for (results::Point& point : curve.points) {
      results::fields(point, editor);
      results::details(point, editor);
    }
  }
  for (results::Probe& probe : file.probes) {
    for (results::ProbeCase& entry : probe.cases) results::fields(entry, editor);
  }
}

// In this process, unlike load, so that the fuzzer sees what the reader did.
std::optional<results::Results> edited_and_read(std::string_view edits) {
  results::Results file = test::sample_results();
  for (; edits.size() >= kEditBytes; edits.remove_prefix(kEditBytes)) {
    apply_edit(edits.substr(0, kEditBytes), file);
  }
  std::size_t budget = results::kMaxFileBytes;
  try {
    const std::string image = results::hdf5::Writer::image(
        [&](const results::hdf5::Writer& root) { results::write_layout(root, file); });
    return results::read_layout(results::hdf5::Reader::open(fuzzing::file_of(image), budget));
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const bool reads = edited_and_read("").has_value();
  fuzzing::require(reads, "a sound file is read");
  const std::string_view bytes = fuzzing::text_of(data, size);
  try {
    const auto read = bytes.starts_with("\x89HDF") ? results::load(fuzzing::file_of(bytes))
                                                   : edited_and_read(bytes.substr(0, 200));
    if (!read) return 0;
    fuzzing::use({"input", *read});
    analysis::predict(*read, {.gpu_counts = {2, 64}});
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
