#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "interop/stored_tensor.hpp"
#include "pickle.hpp"

namespace anygrid::interop {

class TorchArchive;

/// Bytes of a file, with the CRC-32 that their writer recorded.
struct CheckedBytes {
  std::string file;
  Range bytes;
  std::uint32_t crc = 0;
};

/// A file of torch.save, such as pytorch_model.bin. Opening it reads only its table of contents.
/// A file that is missing or unsound is an InputError that names it.
class TorchFile {
 public:
  /// Copies of names are cut here, since a small pickle can repeat a long one often.
  static constexpr std::size_t kLongestName = 256;

  explicit TorchFile(std::string path);
  TorchFile(const TorchFile&) = delete;
  TorchFile& operator=(const TorchFile&) = delete;
  ~TorchFile();

  const std::string& path() const { return path_; }
  const PickledValue& root() const { return pickle_->root(); }

  /// Where a tensor lies, for read_elements() and tiles. Views of the same values, such as tied
  /// weights, have the same offset.
  StoredTensor locate(const PickledTensor& tensor);

  /// The tensors of a dictionary from names to tensors. Its other values are passed over.
  std::map<std::string, StoredTensor> locate_all(const PickledValue& dictionary);

  /// The storages of the tensors located so far, for check_crc().
  std::vector<CheckedBytes> storages() const;

 private:
  std::string path_;
  std::unique_ptr<TorchArchive> archive_;
  std::unique_ptr<Pickle> pickle_;
  std::map<std::string_view, CheckedBytes> storages_;  ///< By key.
};

/// Reads a storage in bounded memory, and throws an InputError if it is damaged.
void check_crc(const CheckedBytes& storage);

/// The same, for a checksum that was worked out elsewhere.
void check_crc(const CheckedBytes& storage, std::uint32_t found);

}  // namespace anygrid::interop
