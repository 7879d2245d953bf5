#include "structure.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <limits>

#include "anygrid/core/hash.hpp"
#include "anygrid/core/text.hpp"
#include "anygrid/core/version.hpp"
#include "core/files.hpp"
#include "datasets.hpp"
#include "hdf5.hpp"

namespace anygrid {
namespace {

constexpr std::size_t kMostMembers = 100'000;
constexpr std::size_t kLongestName = 4096;
constexpr std::size_t kLongestAttribute = 65'536;
// More than kMostCarriedBytes, since the first release wrote up to seven files of 256 MiB.
constexpr Index kMostTextBytes = Index{2} << 30;
constexpr Index kLargestCount = Index{1} << 60;

/// A group whose members are known to be plain links.
struct Group {
  hdf5::Handle handle;
  std::string prefix;              ///< Its path and a slash; empty for the root.
  std::vector<std::string> names;  ///< Byte-sorted.

  bool has(const std::string& name) const {
    return std::binary_search(names.begin(), names.end(), name);
  }
};

class StructureReader {
 public:
  explicit StructureReader(const RawFile& file) : file_(file), file_bytes_(file.size()) {}

  FileStructure read() {
    if (file_bytes_ == 0) refuse("it is empty");
    try {
      const hdf5::Handle file = hdf5::open_file(file_.path());
      check_version(file);
      const Group root = list(hdf5::Handle(H5Gopen2(file, "/", H5P_DEFAULT)), "");
      read_attributes(root.handle);
      read_texts(root);
      read_tensors(root);
    } catch (const hdf5::Failure& failure) {
      if (failure.system_error() != 0)
        throw_file_error("read", file_.path(), failure.system_error());
      // HDF5 gives no errno if it fails to look up the path.
      struct stat status{};
      if (lstat(file_.path().c_str(), &status) != 0 || access(file_.path().c_str(), R_OK) != 0)
        throw_file_error("read", file_.path(), errno);
      refuse("HDF5 cannot read {} ({})", subject_, failure.what());
    }
    return std::move(result_);
  }

 private:
  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> reason, Args&&... args) const {
    throw DamageError(file_.path(), fmt::format(reason, std::forward<Args>(args)...));
  }

  void check_version(hid_t file) const {
    const char* const name = "format_version";
    const std::string version =
        is_one_integer(open_attribute(file, name))
            ? std::to_string(static_cast<Index>(integer(file, name, H5T_NATIVE_INT64)))
            : "of an unknown kind";
    if (version == std::to_string(kFormatVersion) ||
        version == std::to_string(kExpertsFormatVersion)) {
      return;
    }
    throw RunError(
        "{} has format version {}, but anygrid {} knows only versions {} and {}; use a newer "
        "anygrid",
        file_.path(), version, kVersion, kFormatVersion, kExpertsFormatVersion);
  }

  void read_attributes(hid_t root) {
    CheckpointHeader& header = result_.header;
    const auto size = [&](const char* name) {
      return static_cast<int>(count(root, name, std::numeric_limits<int>::max()));
    };
    header.progress = {count(root, "step"), count(root, "consumed_samples"),
                       count(root, "adam_step")};
    header.digest = integer(root, "digest", H5T_NATIVE_UINT64);
    header.grid = {size("tp"), size("dp"), size("pp")};
    header.slices = size("slices");
    header.program_version = string(root, "program_version");
    header.build_id = string(root, "build_id");
    header.fingerprint = string(root, "fingerprint");
    const auto count_or = [&](const char* name, Index absent) {
      return hdf5::checked(H5Aexists(root, name)) == 0 ? absent : count(root, name);
    };
    header.arithmetic_version = count_or("arithmetic_version", 0);
    header.exact_accumulation = count_or("exact_accumulation", 1);
    const auto factor = [&](const char* name) {
      const Index most = std::numeric_limits<int>::max() / std::max(header.grid.dp, 1);
      return static_cast<int>(std::clamp<Index>(count_or(name, 1), 1, most));
    };
    header.exact_max_cp = factor("exact_max_cp");
    header.factors = {factor("cp"), factor("ep")};
    header.grid.dp *= header.factors.cp;
  }

  void read_texts(const Group& root) {
    CheckpointHeader& header = result_.header;
    header.config = text(root, "config");
    const Group state = open_group(root, "state");
    header.data_position = text(state, "data");
    const std::string sources = text(state, "sources");
    for (std::size_t at = 0; at < sources.size(); at += header.sources.back().size() + 1)
      header.sources.emplace_back(sources.c_str() + at);
    for (const std::string& name : state.names) {
      if (!name.starts_with(kFilePrefix)) continue;
      const std::string file_name = name.substr(kFilePrefix.size());
      if (file_name.empty() || file_name.front() == '.') refuse("state/{} is no file's name", name);
      header.files[file_name] = text(state, name);
    }
  }

  void read_tensors(const Group& root) {
    read_slot(Slot::weights, open_group(root, "model"));
    result_.header.has_optimizer = root.has("optimizer") || result_.header.progress.adam_step > 0;
    if (!result_.header.has_optimizer) return;
    const Group optimizer = open_group(root, "optimizer");
    read_slot(Slot::exp_avg, open_group(optimizer, "exp_avg"));
    read_slot(Slot::exp_avg_sq, open_group(optimizer, "exp_avg_sq"));
  }

  void read_slot(Slot slot, const Group& group) {
    for (const std::string& name : group.names) {
      const hdf5::Handle stored = open_dataset(group, name);
      if (hdf5::checked(H5Tequal(hdf5::Handle(H5Dget_type(stored)), H5T_IEEE_F32LE)) == 0)
        refuse("{} is not little-endian float32", subject_);
      const hdf5::Handle space(H5Dget_space(stored));
      const int dimensions = hdf5::checked(H5Sget_simple_extent_ndims(space));
      if (dimensions != 1 && dimensions != 2) refuse("{} has {} dimensions", subject_, dimensions);
      std::array<hsize_t, 2> shape{1, 1};
      hdf5::checked(H5Sget_simple_extent_dims(space, shape.data(), nullptr));
      const auto most = static_cast<hsize_t>(file_bytes_ / kValueBytes);
      if (shape[0] == 0 || shape[1] == 0 || shape[0] > most / shape[1])
        refuse("{} claims {} x {} values, in a file of {}", subject_, shape[0], shape[1],
               format_bytes(file_bytes_));
      Dataset dataset{slot, name, static_cast<Index>(shape[0]), static_cast<Index>(shape[1]),
                      dimensions == 1};
      dataset.offset = offset_of(stored, dataset.size() * kValueBytes);
      dataset.checksum = integer(stored, "checksum", H5T_NATIVE_UINT64);
      result_.datasets.push_back(std::move(dataset));
    }
  }

  std::string text(const Group& group, const std::string& name) {
    const hdf5::Handle stored = open_dataset(group, name);
    const std::size_t bytes =
        string_bytes(hdf5::Handle(H5Dget_type(stored)), hdf5::Handle(H5Dget_space(stored)));
    if (bytes == 0) refuse("{} is not one string of fixed length", subject_);
    if (bytes > static_cast<std::size_t>(kMostTextBytes - text_bytes_))
      refuse("with {}, its texts exceed {}", subject_, format_bytes(kMostTextBytes));
    const auto length = static_cast<Index>(bytes);
    text_bytes_ += length;
    const Index offset = offset_of(stored, length);
    std::string contents(bytes, '\0');
    file_.read(offset, contents.data(), length);
    const bool ends_well = contents.back() == '\0';
    contents.pop_back();
    if (!ends_well || hash_text(contents) != integer(stored, "checksum", H5T_NATIVE_UINT64))
      refuse("the text of {} does not match its checksum", subject_);
    return contents;
  }

  /// 0 unless it is one string of fixed length.
  static std::size_t string_bytes(hid_t type, hid_t space) {
    const bool fixed = H5Tget_class(type) == H5T_STRING && H5Tis_variable_str(type) == 0;
    return fixed && H5Sget_simple_extent_type(space) == H5S_SCALAR ? H5Tget_size(type) : 0;
  }

  Index offset_of(hid_t stored, Index bytes) const {
    const haddr_t offset = H5Dget_offset(stored);
    if (offset == HADDR_UNDEF || bytes > file_bytes_ ||
        offset > static_cast<haddr_t>(file_bytes_ - bytes))
      refuse("the contents of {} are not in the file", subject_);
    return static_cast<Index>(offset);
  }

  hdf5::Handle open_attribute(hid_t object, const char* name) const {
    if (hdf5::checked(H5Aexists(object, name)) == 0)
      refuse("{} has no attribute {}", subject_, name);
    return hdf5::Handle(H5Aopen(object, name, H5P_DEFAULT));
  }

  static bool is_one_integer(hid_t attribute) {
    const hdf5::Handle type(H5Aget_type(attribute));
    return H5Tget_class(type) == H5T_INTEGER && H5Tget_size(type) <= sizeof(std::uint64_t) &&
           H5Sget_simple_extent_npoints(hdf5::Handle(H5Aget_space(attribute))) == 1;
  }

  std::uint64_t integer(hid_t object, const char* name, hid_t memory_type) const {
    const hdf5::Handle attribute = open_attribute(object, name);
    if (!is_one_integer(attribute))
      refuse("the attribute {} of {} is not one integer", name, subject_);
    std::uint64_t value = 0;
    hdf5::checked(H5Aread(attribute, memory_type, &value));
    return value;
  }

  Index count(hid_t object, const char* name, Index largest = kLargestCount) const {
    const auto value = static_cast<Index>(integer(object, name, H5T_NATIVE_INT64));
    if (value < 0 || value > largest) refuse("its attribute {} is {}", name, value);
    return value;
  }

  std::string string(hid_t object, const char* name) const {
    const hdf5::Handle attribute = open_attribute(object, name);
    const hdf5::Handle type(H5Aget_type(attribute));
    const std::size_t bytes = string_bytes(type, hdf5::Handle(H5Aget_space(attribute)));
    if (bytes == 0 || bytes > kLongestAttribute)
      refuse("its attribute {} is not one short string of fixed length", name);
    std::string value(bytes, '\0');
    hdf5::checked(H5Aread(attribute, type, value.data()));
    value.resize(std::min(value.find('\0'), value.size()));
    return value;
  }

  void turn_to(const Group& parent, const std::string& name) {
    subject_ = parent.prefix + name;
    if (!parent.has(name)) refuse("{} is missing", subject_);
  }

  Group open_group(const Group& parent, const std::string& name) {
    turn_to(parent, name);
    return list(hdf5::Handle(H5Gopen2(parent.handle, name.c_str(), H5P_DEFAULT)), subject_ + "/");
  }

  /// The layout is checked first: asking a virtual dataset for its shape opens other files.
  hdf5::Handle open_dataset(const Group& parent, const std::string& name) {
    turn_to(parent, name);
    hdf5::Handle stored(H5Dopen2(parent.handle, name.c_str(), H5P_DEFAULT));
    const hdf5::Handle creation(H5Dget_create_plist(stored));
    if (H5Pget_layout(creation) != H5D_CONTIGUOUS || H5Pget_external_count(creation) != 0)
      refuse("{} is chunked, filtered, virtual or external instead of contiguous", subject_);
    return stored;
  }

  Group list(hdf5::Handle handle, const std::string& prefix) const {
    Group group{std::move(handle), prefix, {}};
    const auto visit = [](hid_t, const char* name, const H5L_info_t* link, void* data) -> herr_t {
      auto& names = *static_cast<std::vector<std::string>*>(data);
      const std::string_view text(name);
      names.emplace_back(text.substr(0, kLongestName));
      const bool plain = link->type == H5L_TYPE_HARD && text.size() < kLongestName &&
                         text.find('/') == std::string_view::npos;
      return plain && names.size() <= kMostMembers ? 0 : 1;
    };
    const bool stopped = hdf5::checked(H5Literate(group.handle, H5_INDEX_NAME, H5_ITER_NATIVE,
                                                  nullptr, visit, &group.names)) > 0;
    if (group.names.size() > kMostMembers) refuse("/{} has over {} members", prefix, kMostMembers);
    if (stopped) refuse("{}{} is a link to somewhere else", prefix, group.names.back());
    std::sort(group.names.begin(), group.names.end());
    return group;
  }

  const RawFile& file_;
  Index file_bytes_;
  Index text_bytes_ = 0;
  std::string subject_ = "the file";  ///< What is being read, for messages.
  FileStructure result_;
};

}  // namespace

FileStructure read_structure(const RawFile& file) {
  try {
    return StructureReader(file).read();
  } catch (const DamageError&) {
    // Some failed calls inside HDF5 look like wrong contents. Only those are wrong twice.
    return StructureReader(file).read();
  }
}

}  // namespace anygrid
