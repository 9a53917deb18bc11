#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "results/hdf5/handle.hpp"

namespace scalebench::results::hdf5 {

// A `whole` number is stored as an integer, unless it or one beside it is NaN.
enum class Storage : std::uint8_t { real, whole };

// A group being written.
class Writer {
 public:
  // The bytes of the file that `fill` describes. HDF5 works in memory alone, so it takes no lock
  // and never meets a full disk, after which it cannot close its files.
  static std::string image(const std::function<void(const Writer&)>& fill);

  [[nodiscard]] Id id() const { return handle_.get(); }
  [[nodiscard]] Writer group(const std::string& name) const;
  void empty_group(const std::string& name) const;

  // A group among thousands. A small array or an empty group that others of them hold too becomes a
  // hard link, which is several times quicker to write and to read.
  [[nodiscard]] Writer one_of_many(const std::string& name) const;

  void attribute(const std::string& name, std::string_view text) const;
  void attribute(const std::string& name, double number, Storage storage) const;

  void array(const std::string& name, std::span<const std::string_view> texts) const;
  void array(const std::string& name, std::span<const double> numbers, Storage storage) const;
  void matrix(const std::string& name, std::span<const double> numbers, std::size_t rows) const;
  void floats(const std::string& name, std::span<const float> numbers,
              std::span<const std::size_t> shape) const;

 private:
  struct Shared;

  Writer(Handle handle, Shared& shared) : handle_(std::move(handle)), shared_(&shared) {}

  [[nodiscard]] Handle create_group(const std::string& name, const Handle& properties) const;
  // An object with no `contents` is never linked.
  void create_or_link(const std::string& name, std::string_view contents,
                      const std::function<Handle()>& create) const;
  void write_attribute(const std::string& name, Id stored, Id given, const void* data) const;
  void write_dataset(const std::string& name, std::span<const std::size_t> shape, Id stored,
                     Id given, const void* data) const;

  Handle handle_;
  Shared* shared_;
  bool links_repeats_ = false;
};

}  // namespace scalebench::results::hdf5
