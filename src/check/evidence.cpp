#include "check/evidence.hpp"

#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "cluster/collectives.hpp"
#include "results/fields.hpp"
#include "results/packing.hpp"

namespace scalebench::check {
namespace {

using results::Is;

void members(Is<Gpu> auto& gpu, auto&& visit) {
  visit(gpu.name, gpu.uuid, gpu.pci_address, gpu.error, gpu.serial, gpu.vbios, gpu.driver);
}

void members(Is<Survey> auto& s, auto&& visit) {
  visit(s.gpus, s.lost, s.installed, s.infiniband, s.rehearsal, s.error, s.broken);
}

void members(Is<Outcome> auto& o, auto&& visit) {
  visit(o.status, o.message, o.measured, o.expected, o.source, o.unit, o.advice);
}

void members(Is<GpuEvidence> auto& e, auto&& visit) {
  visit(e.rates, e.outcomes, e.gpu, e.memory_bytes, e.compute_capability, e.multiprocessors,
        e.current, e.stopped, e.before, e.after, e.load, e.burn, e.paths, e.board);
}

void members(Is<Meeting> auto& m, auto&& visit) { visit(m.pair, m.measured, m.paths); }

void members(Is<NodeEvidence> auto& e, auto&& visit) {
  visit(e.rates, e.outcomes, e.host, e.survey, e.gpus, e.paths, e.meetings);
}

void members(Is<Task> auto& t, auto&& visit) {
  visit(t.stage, t.level, t.burn_seconds, t.model, t.seconds_so_far, t.gpu, t.neighbours, t.rank,
        t.ranks);
}

template <typename T>
concept Map = requires { typename T::mapped_type; };

template <typename T>
std::string packed(const T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  } else if constexpr (std::same_as<T, std::string>) {
    return value;
  } else if constexpr (std::same_as<T, results::ProbeCase>) {
    return results::pack(std::vector{value});
  } else {
    std::vector<std::string> parts;
    const auto add = [&](const auto&... each) { (parts.push_back(packed(each)), ...); };
    if constexpr (Map<T>) {
      for (const auto& [key, mapped] : value) add(key, mapped);
    } else if constexpr (std::ranges::range<T>) {
      for (const auto& element : value) add(element);
    } else {
      members(value, add);
    }
    return cluster::pack(parts);
  }
}

template <typename T>
void read(const std::string& bytes, T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    // cluster::from_bytes takes no bool, and GCC 12 falsely warns about its vector here.
    if (bytes.size() < sizeof value) throw std::out_of_range("a record is cut short");
    std::memcpy(&value, bytes.data(), sizeof value);
  } else if constexpr (std::same_as<T, std::string>) {
    value = bytes;
  } else if constexpr (std::same_as<T, results::ProbeCase>) {
    value = results::unpack<std::vector<T>>(bytes).at(0);
  } else {
    const std::vector<std::string> parts = cluster::unpack(bytes);
    std::size_t next = 0;
    const auto take = [&](auto&... each) { (read(parts.at(next++), each), ...); };
    if constexpr (Map<T>) {
      for (typename T::key_type key{}; next < parts.size(); take(value[key])) take(key);
    } else if constexpr (std::ranges::range<T>) {
      while (next < parts.size()) take(value.emplace_back());
    } else {
      members(value, take);
    }
  }
}

}  // namespace

template <typename Record>
std::string pack(const Record& record) {
  return packed(record);
}

template <typename Record>
Record unpack(std::string_view bytes) {
  Record record;
  read(std::string(bytes), record);
  return record;
}

template std::string pack(const Survey&);
template std::string pack(const GpuEvidence&);
template std::string pack(const NodeEvidence&);
template std::string pack(const Task&);
template Survey unpack(std::string_view);
template GpuEvidence unpack(std::string_view);
template NodeEvidence unpack(std::string_view);
template Task unpack(std::string_view);

}  // namespace scalebench::check
