#include "results/packing.hpp"

#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "results/fields.hpp"
#include "results/scalar.hpp"

namespace scalebench::results {
namespace {

// `fields` and whatever else a record holds.
template <typename Record>
void members(Record& record, auto& archive) {
  const auto visit = [&](std::string_view, auto& member) { archive(member); };
  if constexpr (Is<Record, Samples>) {
    archive(record.ranks);
    archive(record.values);
  } else {
    fields(record, visit);
  }
  if constexpr (Is<Record, Point>) details(record, visit);
  if constexpr (Is<Record, ProbeCase>) archive(record.samples_ms);
  if constexpr (Is<Record, Probe>) archive(record.cases);
  if constexpr (Is<Record, System>) archive(record.ranks);
  if constexpr (Is<Record, Curve>) {
    archive(record.warnings);
    archive(record.points);
  }
  if constexpr (Is<Record, Results>) {
    archive(record.system);
    archive(record.curves);
    archive(record.probes);
    archive(record.checks);
  }
}

template <typename T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

using TextMap = std::map<std::string, std::string>;

struct Packer {
  std::string bytes;

  template <typename T>
  void operator()(const T& value) {
    if constexpr (Plain<T>) {
      append(&value, sizeof value);
    } else if constexpr (Numeric<T>) {
      (*this)(to_number(value));
    } else if constexpr (std::same_as<T, TextMap>) {
      (*this)(value.size());
      for (const auto& [key, text] : value) {
        (*this)(key);
        (*this)(text);
      }
    } else if constexpr (std::ranges::range<T>) {
      (*this)(value.size());
      if constexpr (Plain<typename T::value_type>) {
        append(value.data(), std::span(value).size_bytes());
      } else {
        for (const auto& element : value) (*this)(element);
      }
    } else {
      members(value, *this);
    }
  }

  void append(const void* data, std::size_t size) {
    if (size > 0) bytes.append(static_cast<const char*>(data), size);
  }
};

struct Unpacker {
  std::string_view bytes;

  template <typename T>
  void operator()(T& value) {
    if constexpr (Plain<T>) {
      take(&value, sizeof value);
    } else if constexpr (Numeric<T>) {
      from_number(next<double>(), value);
    } else if constexpr (std::same_as<T, TextMap>) {
      for (std::size_t left = count(); left > 0; --left) (*this)(value[next<std::string>()]);
    } else if constexpr (std::ranges::range<T>) {
      value.resize(count());
      if constexpr (Plain<typename T::value_type>) {
        take(value.data(), std::span(value).size_bytes());
      } else {
        for (auto& element : value) (*this)(element);
      }
    } else {
      members(value, *this);
    }
  }

  template <typename T>
  T next() {
    T value{};
    (*this)(value);
    return value;
  }

  std::size_t count() {
    const auto elements = next<std::size_t>();
    need(elements);
    return elements;
  }

  void need(std::size_t size) const {
    if (size > bytes.size()) throw std::runtime_error("a packed record is cut short");
  }

  void take(void* data, std::size_t size) {
    need(size);
    if (size > 0) std::memcpy(data, bytes.data(), size);
    bytes.remove_prefix(size);
  }
};

}  // namespace

template <typename Record>
std::string pack(const Record& record) {
  Packer packer;
  packer(record);
  return std::move(packer.bytes);
}

template <typename Record>
Record unpack(std::string_view bytes) {
  return Unpacker{bytes}.next<Record>();
}

template std::string pack(const Results&);
template std::string pack(const Curve&);
template std::string pack(const Point&);
template std::string pack(const Probe&);
template std::string pack(const GpuRecord&);
template std::string pack(const RankRecord&);
template std::string pack(const std::vector<Warning>&);
template std::string pack(const std::vector<LinkRecord>&);
template std::string pack(const std::vector<ProbeCase>&);
template Results unpack(std::string_view);
template Point unpack(std::string_view);
template Probe unpack(std::string_view);
template GpuRecord unpack(std::string_view);
template RankRecord unpack(std::string_view);
template std::vector<Warning> unpack(std::string_view);
template std::vector<LinkRecord> unpack(std::string_view);
template std::vector<ProbeCase> unpack(std::string_view);

}  // namespace scalebench::results
