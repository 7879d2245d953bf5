#include "skeleton.hpp"

#include <sys/mman.h>

#include <array>
#include <cerrno>

#include "anygrid/core/hash.hpp"
#include "anygrid/core/version.hpp"
#include "core/files.hpp"
#include "datasets.hpp"
#include "hdf5.hpp"

namespace anygrid {
namespace {

using hdf5::checked;
using hdf5::Handle;

/// HDF5 takes only names, and this one lasts as long as the descriptor.
std::string name_of(int descriptor) {
  return fmt::format("/proc/self/fd/{}", descriptor);
}

RawFile create_image() {
  const Descriptor image(memfd_create("checkpoint metadata", MFD_CLOEXEC));
  if (!image.is_open()) throw_file_error("create", "a file in memory", errno);
  return {name_of(image.number()), RawFile::Mode::read};
}

Handle image_access(Index datasets) {
  Handle access = hdf5::access_properties();
  // The default driver would follow the name, which is a link to nowhere.
  checked(H5Pset_fapl_stdio(access));
  // From this version of the format on, all metadata has checksums.
  checked(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
  // A dataset needs about 350 bytes, so the metadata lies in a few blocks, whatever the model.
  checked(H5Pset_meta_block_size(access, std::max<Index>(2048, 64 * datasets)));
  return access;
}

Handle create_root(const RawFile& image, Index datasets) {
  const Handle creation(H5Pcreate(H5P_FILE_CREATE));
  // Keeps long attributes in the root's header too, under its checksum.
  checked(H5Pset_attr_phase_change(creation, 64, 32));
  return Handle(H5Fcreate(name_of(image.descriptor()).c_str(), H5F_ACC_TRUNC, creation,
                          image_access(datasets)));
}

/// Of fixed length, since HDF5 has no checksum for other strings; a NUL ends it.
Handle string_type(std::string_view text) {
  Handle type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(type, text.size() + 1));
  checked(H5Tset_strpad(type, H5T_STR_NULLPAD));
  checked(H5Tset_cset(type, H5T_CSET_UTF8));
  return type;
}

void put_attribute(hid_t object, const char* name, hid_t type, const void* value) {
  const Handle scalar(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate2(object, name, type, scalar, H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Awrite(attribute, type, value));
}

void put_count(hid_t object, const char* name, Index value) {
  put_attribute(object, name, H5T_STD_I64LE, &value);
}

void put_hash(hid_t object, const char* name, std::uint64_t value) {
  put_attribute(object, name, H5T_STD_U64LE, &value);
}

void put_string(hid_t object, const char* name, const std::string& value) {
  put_attribute(object, name, string_type(value), value.c_str());
}

void replace_hash(hid_t object, const char* name, std::uint64_t value) {
  const Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  checked(H5Awrite(attribute, H5T_STD_U64LE, &value));
}

/// Contiguous, allocated at once and never filled; it creates the groups above it.
Handle create_dataset(hid_t root, const std::string& path, hid_t type, hid_t space) {
  const Handle link(H5Pcreate(H5P_LINK_CREATE));
  checked(H5Pset_create_intermediate_group(link, 1));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_layout(creation, H5D_CONTIGUOUS));
  checked(H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY));
  checked(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER));
  return Handle(H5Dcreate2(root, path.c_str(), type, space, link, creation, H5P_DEFAULT));
}

Index format_version_for(const std::vector<Dataset>& datasets) {
  const auto is_expert = [](const Dataset& one) {
    return one.name.find(".mlp.experts.") != std::string::npos;
  };
  return std::ranges::any_of(datasets, is_expert) ? kExpertsFormatVersion : kFormatVersion;
}

void put_header(hid_t root, const CheckpointHeader& header, Index format_version) {
  put_count(root, "format_version", format_version);
  put_count(root, "step", header.progress.step);
  put_count(root, "consumed_samples", header.progress.consumed_samples);
  put_count(root, "adam_step", header.progress.adam_step);
  put_hash(root, "digest", 0);
  put_string(root, "source", header.sources.empty() ? "" : header.sources.front());
  put_count(root, "tp", header.grid.tp);
  put_count(root, "dp", header.grid.dp / header.factors.cp);
  put_count(root, "cp", header.factors.cp);
  put_count(root, "ep", header.factors.ep);
  put_count(root, "pp", header.grid.pp);
  put_count(root, "slices", header.slices);
  put_string(root, "program_version", std::string(kVersion));
  put_string(root, "build_id", std::string(build_id()));
  put_string(root, "fingerprint", header.fingerprint);
  put_count(root, "arithmetic_version", kArithmeticVersion);
  put_count(root, "exact_accumulation", header.exact_accumulation);
  put_count(root, "exact_max_cp", header.exact_max_cp);
}

/// Returns its bytes in the file.
Range place(hid_t root, Text& text) {
  const Handle stored =
      create_dataset(root, text.path, string_type(text.contents), Handle(H5Screate(H5S_SCALAR)));
  put_hash(stored, "checksum", hash_text(text.contents));
  text.offset = static_cast<Index>(H5Dget_offset(stored));
  return Range{0, std::ssize(text.contents) + 1}.shifted(text.offset);
}

Range place(hid_t root, Dataset& dataset) {
  const std::array shape{static_cast<hsize_t>(dataset.rows), static_cast<hsize_t>(dataset.cols)};
  const Handle space(H5Screate_simple(dataset.is_vector ? 1 : 2, shape.data(), nullptr));
  const Handle stored = create_dataset(root, dataset.path(), H5T_IEEE_F32LE, space);
  put_hash(stored, "checksum", 0);
  dataset.offset = static_cast<Index>(H5Dget_offset(stored));
  return bytes_of(dataset);
}

RunError layout_error(const hdf5::Failure& failure) {
  return RunError("HDF5 cannot lay out a checkpoint in memory: {}", failure.what());
}

}  // namespace

Skeleton::Skeleton(const CheckpointHeader& header, std::vector<Text>& texts,
                   std::vector<Dataset>& datasets)
    : image_(create_image()) {
  std::vector<Range> contents;
  contents.reserve(texts.size() + datasets.size());
  try {
    Handle root = create_root(image_, std::ssize(datasets));
    put_header(root, header, format_version_for(datasets));
    for (Text& text : texts) contents.push_back(place(root, text));
    for (Dataset& dataset : datasets) contents.push_back(place(root, dataset));
    root.close();
  } catch (const hdf5::Failure& failure) {
    throw layout_error(failure);
  }
  metadata_ = gaps_between(std::move(contents), file_bytes());
}

void Skeleton::store_checksums(const std::vector<Dataset>& datasets, std::uint64_t digest) {
  const Index bytes_before = file_bytes();
  try {
    Handle root(H5Fopen(name_of(image_.descriptor()).c_str(), H5F_ACC_RDWR,
                        image_access(std::ssize(datasets))));
    for (const Dataset& dataset : datasets) {
      replace_hash(Handle(H5Dopen2(root, dataset.path().c_str(), H5P_DEFAULT)), "checksum",
                   dataset.checksum);
    }
    replace_hash(root, "digest", digest);
    root.close();
  } catch (const hdf5::Failure& failure) {
    throw layout_error(failure);
  }
  ensure(file_bytes() == bytes_before, "checksums are stored in place");
}

void Skeleton::copy_to(const RawFile& file) const {
  std::string block;
  for (const Range bytes : metadata_) {
    block.resize(bytes.size());
    image_.read(bytes.begin, block.data(), bytes.size());
    file.write(bytes.begin, block.data(), bytes.size());
  }
}

}  // namespace anygrid
