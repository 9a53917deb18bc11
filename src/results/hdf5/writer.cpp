#include "results/hdf5/writer.hpp"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <type_traits>
#include <unordered_map>
#include <vector>

namespace scalebench::results::hdf5 {
namespace {

static_assert(std::is_same_v<Id, hid_t>, "HDF5 1.10 or newer is needed");

// Small arrays live in their object's header and large ones in one chunk: both have a checksum.
constexpr std::size_t kLargestCompactBytes = 32768;
constexpr unsigned kMostCompactEntries = 64;

// A header that has to grow is slow to write. HDF5 sizes it for links, but attributes fit too.
constexpr unsigned kRoomyLinks = 16;
constexpr unsigned kRoomyNameBytes = 110;

constexpr std::size_t kLargestRepeatBytes = 1024;
constexpr std::size_t kMostRepeatsOpen = 4096;

Handle text_type(std::size_t size) {
  Handle type(H5Tcopy(H5T_C_S1), "text");
  checked(H5Tset_size(type.get(), size), "text");
  checked(H5Tset_cset(type.get(), H5T_CSET_UTF8), "text");
  if (size != H5T_VARIABLE) checked(H5Tset_strpad(type.get(), H5T_STR_NULLPAD), "text");
  return type;
}

Handle creation_properties(hid_t kind) {
  Handle properties(H5Pcreate(kind), "properties");
  checked(H5Pset_obj_track_times(properties.get(), false), "properties");
  checked(H5Pset_attr_phase_change(properties.get(), kMostCompactEntries, 0), "properties");
  return properties;
}

hid_t stored_type(std::span<const double> numbers, Storage storage) {
  const bool whole = storage == Storage::whole &&
                     std::ranges::none_of(numbers, [](double x) { return std::isnan(x); });
  return whole ? H5T_STD_I32LE : H5T_IEEE_F64LE;
}

}  // namespace

Handle::~Handle() {
  if (id_ >= 0) H5Idec_ref(id_);
}

Handle file_access() {
  constexpr std::size_t kCacheBytes = 256 << 10;
  Handle access(H5Pcreate(H5P_FILE_ACCESS), "properties");
  H5AC_cache_config_t cache{};
  cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  checked(H5Pget_mdc_config(access.get(), &cache), "properties");
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = cache.max_size = kCacheBytes;
  checked(H5Pset_mdc_config(access.get(), &cache), "properties");
  return access;
}

struct Writer::Shared {
  Handle scalar{H5Screate(H5S_SCALAR), "scalar"};
  Handle text = text_type(H5T_VARIABLE);  // which h5py gives as str
  Handle group = creation_properties(H5P_GROUP_CREATE);
  Handle roomy_group = creation_properties(H5P_GROUP_CREATE);
  Handle compact = creation_properties(H5P_DATASET_CREATE);
  Handle chunked = creation_properties(H5P_DATASET_CREATE);

  // By name and contents. An object stays open once it has been written a second time.
  std::unordered_map<std::string, std::optional<Handle>> repeats;
  std::size_t repeats_open = 0;

  Shared() {
    for (const Handle* properties : {&group, &roomy_group}) {
      checked(H5Pset_link_phase_change(properties->get(), kMostCompactEntries, 0), "properties");
    }
    checked(H5Pset_est_link_info(roomy_group.get(), kRoomyLinks, kRoomyNameBytes), "properties");
    checked(H5Pset_layout(compact.get(), H5D_COMPACT), "properties");
    checked(H5Pset_fletcher32(chunked.get()), "properties");
  }
};

std::string Writer::image(const std::function<void(const Writer&)>& fill) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  const Handle access = file_access();
  checked(H5Pset_fapl_core(access.get(), kGrowthBytes, false), "properties");
  checked(H5Pset_libver_bounds(access.get(), H5F_LIBVER_EARLIEST, H5F_LIBVER_V18), "properties");
  // HDF5 first tries to open the name, so it is one that no file can have.
  const Handle file(H5Fcreate("/dev/null/results", H5F_ACC_TRUNC, H5P_DEFAULT, access.get()), "/");
  // Objects of 1.8's format have checksums. The superblock stays in the oldest, since
  // H5Fget_file_image spoils the checksum of a newer one.
  checked(H5Fset_libver_bounds(file.get(), H5F_LIBVER_V18, H5F_LIBVER_V18), "/");

  Shared shared;
  fill(Writer(Handle(H5Gopen2(file.get(), "/", H5P_DEFAULT), "/"), shared));

  checked(H5Fflush(file.get(), H5F_SCOPE_GLOBAL), "/");
  std::string bytes(checked(H5Fget_file_image(file.get(), nullptr, 0), "/"), '\0');
  checked(H5Fget_file_image(file.get(), bytes.data(), bytes.size()), "/");
  return bytes;
}

Handle Writer::create_group(const std::string& name, const Handle& properties) const {
  return {H5Gcreate2(handle_.get(), name.c_str(), H5P_DEFAULT, properties.get(), H5P_DEFAULT),
          name};
}

Writer Writer::group(const std::string& name) const {
  return {create_group(name, shared_->group), *shared_};
}

Writer Writer::one_of_many(const std::string& name) const {
  Writer many(create_group(name, shared_->roomy_group), *shared_);
  many.links_repeats_ = true;
  return many;
}

void Writer::empty_group(const std::string& name) const {
  create_or_link(name, "/", [&] { return create_group(name, shared_->group); });
}

void Writer::create_or_link(const std::string& name, std::string_view contents,
                            const std::function<Handle()>& create) const {
  if (!links_repeats_ || contents.empty()) {
    create();
    return;
  }
  const auto [entry, is_new] = shared_->repeats.try_emplace(name + '/' + std::string(contents));
  if (entry->second) {
    checked(H5Olink(entry->second->get(), handle_.get(), name.c_str(), H5P_DEFAULT, H5P_DEFAULT),
            name);
    return;
  }
  Handle object = create();
  if (!is_new && shared_->repeats_open++ < kMostRepeatsOpen)
    entry->second.emplace(std::move(object));
}

void Writer::attribute(const std::string& name, std::string_view text) const {
  const std::string terminated(text);
  const char* pointer = terminated.c_str();
  write_attribute(name, shared_->text.get(), shared_->text.get(),
                  static_cast<const void*>(&pointer));
}

void Writer::attribute(const std::string& name, double number, Storage storage) const {
  const hid_t stored = stored_type({&number, 1}, storage);
  write_attribute(name, stored, H5T_NATIVE_DOUBLE, &number);
}

void Writer::array(const std::string& name, std::span<const std::string_view> texts) const {
  std::size_t width = 1;
  for (const std::string_view text : texts) width = std::max(width, text.size());
  std::string padded(texts.size() * width, '\0');
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i].copy(&padded[i * width], width);
  const Handle type = text_type(width);
  write_dataset(name, std::array{texts.size()}, type.get(), type.get(), padded.data());
}

void Writer::array(const std::string& name, std::span<const double> numbers,
                   Storage storage) const {
  const std::array shape{numbers.size()};
  if (stored_type(numbers, storage) == H5T_IEEE_F64LE) {
    write_dataset(name, shape, H5T_IEEE_F64LE, H5T_NATIVE_DOUBLE, numbers.data());
    return;
  }
  // HDF5 would clear a megabyte of scratch space to convert these.
  const std::vector<std::int32_t> integers(numbers.begin(), numbers.end());
  write_dataset(name, shape, H5T_STD_I32LE, H5T_NATIVE_INT32, integers.data());
}

void Writer::matrix(const std::string& name, std::span<const double> numbers,
                    std::size_t rows) const {
  write_dataset(name, std::array{rows, numbers.size() / rows}, H5T_IEEE_F64LE, H5T_NATIVE_DOUBLE,
                numbers.data());
}

void Writer::floats(const std::string& name, std::span<const float> numbers,
                    std::span<const std::size_t> shape) const {
  write_dataset(name, shape, H5T_IEEE_F32LE, H5T_NATIVE_FLOAT, numbers.data());
}

void Writer::write_attribute(const std::string& name, Id stored, Id given, const void* data) const {
  const Handle attribute(H5Acreate2(handle_.get(), name.c_str(), stored, shared_->scalar.get(),
                                    H5P_DEFAULT, H5P_DEFAULT),
                         name);
  checked(H5Awrite(attribute.get(), given, data), name);
}

void Writer::write_dataset(const std::string& name, std::span<const std::size_t> shape, Id stored,
                           Id given, const void* data) const {
  const std::size_t width = H5Tget_size(stored);
  std::size_t bytes = width;
  for (const std::size_t length : shape) bytes *= length;
  std::string contents;
  if (shape.size() == 1 && bytes > 0 && bytes <= kLargestRepeatBytes) {
    contents = (std::to_string(width) + ' ').append(static_cast<const char*>(data), bytes);
  }

  create_or_link(name, contents, [&] {
    const std::vector<hsize_t> extent(shape.begin(), shape.end());
    const auto rank = static_cast<int>(extent.size());
    const Handle space(H5Screate_simple(rank, extent.data(), nullptr), name);
    hid_t properties = bytes == 0 ? H5P_DEFAULT : shared_->compact.get();
    if (bytes > kLargestCompactBytes) {
      properties = shared_->chunked.get();
      checked(H5Pset_chunk(properties, rank, extent.data()), name);
    }
    Handle dataset(H5Dcreate2(handle_.get(), name.c_str(), stored, space.get(), H5P_DEFAULT,
                              properties, H5P_DEFAULT),
                   name);
    if (bytes > 0) {
      checked(H5Dwrite(dataset.get(), given, H5S_ALL, H5S_ALL, H5P_DEFAULT, data), name);
    }
    return dataset;
  });
}

}  // namespace scalebench::results::hdf5
