#include "draft.hpp"

#include <mpi.h>
#include <unistd.h>

#include <array>

#include "anygrid/core/hash.hpp"
#include "anygrid/core/version.hpp"
#include "datasets.hpp"
#include "files.hpp"

namespace anygrid {
namespace {

using hdf5::checked;
using hdf5::Handle;

/// Striping can only be chosen by whoever creates a file.
void create_with_hints(const std::string& path, const Draft::Hints& hints) {
  for (const auto& [key, value] : hints) {  // MPI would abort the job for these.
    if (key.empty() || key.size() >= MPI_MAX_INFO_KEY || value.empty() ||
        value.size() >= MPI_MAX_INFO_VAL) {
      throw InputError(
          "checkpoints.mpi_hints.{}: MPI takes keys of 1 to {} bytes and values of 1 to {}", key,
          MPI_MAX_INFO_KEY - 1, MPI_MAX_INFO_VAL - 1);
    }
  }
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  for (const auto& [key, value] : hints) MPI_Info_set(info, key.c_str(), value.c_str());
  MPI_File file = MPI_FILE_NULL;
  const int result =
      MPI_File_open(MPI_COMM_SELF, path.c_str(), MPI_MODE_CREATE | MPI_MODE_WRONLY, info, &file);
  MPI_Info_free(&info);
  if (result == MPI_SUCCESS) {
    MPI_File_close(&file);
    return;
  }
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  MPI_Error_string(result, reason.data(), &length);
  throw RunError("cannot create {} through MPI-IO: {}; check the folder and checkpoints.mpi_hints",
                 path, reason.data());
}

/// Of fixed length, since HDF5 has no checksum for other strings; a NUL ends it.
Handle string_type(const std::string& text) {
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

std::map<std::string, std::string> texts_of(const CheckpointHeader& header) {
  std::map<std::string, std::string> texts{{"config", header.config},
                                           {"state/data", header.data_position}};
  std::string& sources = texts["state/sources"];
  for (const std::string& source : header.sources) sources += source + '\0';
  for (const auto& [name, contents] : header.files)
    texts[fmt::format("state/{}{}", kFilePrefix, name)] = contents;
  return texts;
}

}  // namespace

Draft::Temporary::Temporary(const std::string& final_path, const Hints& hints)
    : path(temporary_name(final_path)) {
  if (!hints.empty()) create_with_hints(path, hints);
}

Draft::Temporary::~Temporary() {
  unlink(path.c_str());
}

Draft::Draft(std::string path, CheckpointHeader header, std::vector<Dataset> datasets,
             const Hints& hints)
    : path_(std::move(path)),
      header_(std::move(header)),
      datasets_(std::move(datasets)),
      temporary_(path_, hints),
      file_(temporary_.path, RawFile::Mode::create) {
  try {
    lay_out();
  } catch (const hdf5::Failure& failure) {
    throw_failure(failure);
  }
}

// HDF5 does not recover from a failed write, so the space is claimed before it writes anything:
// first a little for creating the file, which empties it, and then all.
void Draft::lay_out() {
  const auto texts = texts_of(header_);
  constexpr Index kLittle = 8192;
  Index bytes = bytes_for(datasets_);
  for (const auto& [name, text] : texts) bytes += std::ssize(text) + kLittle;
  file_.reserve(kLittle);
  root_ = hdf5::create_file(file_.path());
  file_.reserve(bytes);

  write_header();
  const Handle scalar(H5Screate(H5S_SCALAR));
  for (const auto& [name, text] : texts) {
    const Handle type = string_type(text);
    Handle stored = create_dataset(root_, name, type, scalar);
    put_hash(stored, "checksum", hash_text(text));
    file_.write(static_cast<Index>(H5Dget_offset(stored)), text.c_str(), std::ssize(text) + 1);
  }
  for (Dataset& dataset : datasets_) {
    const std::array shape{static_cast<hsize_t>(dataset.rows), static_cast<hsize_t>(dataset.cols)};
    const Handle space(H5Screate_simple(dataset.is_vector ? 1 : 2, shape.data(), nullptr));
    const Handle stored = create_dataset(root_, dataset.path(), H5T_IEEE_F32LE, space);
    put_hash(stored, "checksum", 0);
    dataset.offset = static_cast<Index>(H5Dget_offset(stored));
    ensure(dataset.offset > 0, "HDF5 has allocated the dataset");
  }
  checked(H5Fflush(root_, H5F_SCOPE_LOCAL));
  hsize_t needed = 0;
  checked(H5Fget_filesize(root_, &needed));
  file_.resize(static_cast<Index>(needed));
}

void Draft::write_header() const {
  put_count(root_, "format_version", kFormatVersion);
  put_count(root_, "step", header_.progress.step);
  put_count(root_, "consumed_samples", header_.progress.consumed_samples);
  put_count(root_, "adam_step", header_.progress.adam_step);
  put_hash(root_, "digest", 0);
  put_string(root_, "source", header_.sources.empty() ? "" : header_.sources.front());
  put_count(root_, "tp", header_.grid.tp);
  put_count(root_, "dp", header_.grid.dp);
  put_count(root_, "pp", header_.grid.pp);
  put_count(root_, "slices", header_.slices);
  put_string(root_, "program_version", std::string(kVersion));
  put_string(root_, "build_id", std::string(build_id()));
  put_string(root_, "fingerprint", header_.fingerprint);
}

std::uint64_t Draft::seal(std::span<const Tally> tallies) {
  try {
    for (std::size_t i = 0; i < datasets_.size(); ++i) {
      datasets_[i].checksum = tallies[i].checksum;
      const Handle stored(H5Dopen2(root_, datasets_[i].path().c_str(), H5P_DEFAULT));
      replace_hash(stored, "checksum", datasets_[i].checksum);
    }
    header_.digest = digest_of(header_.progress, datasets_);
    replace_hash(root_, "digest", header_.digest);
    root_.close();
  } catch (const hdf5::Failure& failure) {
    throw_failure(failure);
  }
  file_.sync();
  return header_.digest;
}

void Draft::publish() {
  rename_durably(file_.path(), path_);
}

void Draft::throw_failure(const hdf5::Failure& failure) const {
  if (failure.system_error() != 0) throw_file_error("write", file_.path(), failure.system_error());
  throw RunError("cannot write {}: {}", file_.path(), failure.what());
}

}  // namespace anygrid
