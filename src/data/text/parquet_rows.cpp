#include <dlfcn.h>

#include <limits>

#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"
#include "data/files/paths.hpp"
#include "data/tokenizer/unicode.hpp"
#include "parquet_file.hpp"
#include "rows.hpp"

namespace anygrid {
namespace {

using OpenParquet = decltype(&anygrid_open_parquet_2);

/// Loaded on demand and never unloaded: linking Arrow would make every rank of every job map 50 MB
/// from a shared file system. `path` is for the message.
OpenParquet load_parquet_reader(const std::string& path) {
  const std::string programs = parent_folder(absolute_path("/proc/self/exe"));
  std::string reason =
      "this anygrid was built without Apache Arrow. Run `make parquet` in its source folder, and "
      "build or install it again";
  // In a build folder, and in an installation.
  for (const char* folder : {"lib/anygrid", "../lib/anygrid"}) {
    const std::string library = fmt::format("{}/{}/anygrid-parquet.so", programs, folder);
    if (!is_file(library)) continue;
    void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* open = handle == nullptr ? nullptr : dlsym(handle, "anygrid_open_parquet_2");
    if (open != nullptr) return reinterpret_cast<OpenParquet>(open);
    reason = fmt::format(
        "its reader cannot be loaded ({}). Load the module of Apache Arrow that anygrid was built "
        "with, or build it again with `make parquet all PARQUET=fetched`",
        dlerror());
    break;
  }
  throw InputError("{} is a Parquet file, but {}.", path, reason);
}

OpenParquet parquet_reader(const std::string& path) {
  static const OpenParquet open = load_parquet_reader(path);
  return open;
}

/// The rows are taken to be spread evenly over the file's bytes, and a row group is ours if its
/// first row is.
class ParquetRows : public RowReader {
 public:
  ParquetRows(const TextFile& file, Range share, const TextColumn& column)
      : file_(file), share_(share) {
    const OpenParquet open = parquet_reader(file.path);
    std::unique_ptr<ParquetFile> parquet;
    std::vector<ParquetFile::Column> columns;
    ask_arrow([&] {
      parquet.reset(open(file.path.c_str()));
      columns = parquet->columns();
      for (const Index rows : parquet->row_groups()) {
        if (rows < 0 || rows > std::numeric_limits<Index>::max() - first_rows_.back())
          throw std::runtime_error("a row group states an impossible number of rows");
        first_rows_.push_back(first_rows_.back() + rows);
      }
    });
    if (column) {
      sources_.push_back({std::move(parquet), find_column(columns, *column)});
      return;
    }
    has_records_ = true;
    for (int i = 0; i < std::ssize(columns); ++i) {
      const auto& [name, type, is_text, is_numbers] = columns[i];
      unread_fields_.try_emplace(name);
      if (std::ranges::count(kExampleFields, name) == 0 || !(is_text || is_numbers)) continue;
      ask_arrow([&] { parquet.reset(open(file.path.c_str())); });
      sources_.push_back({std::move(parquet), i, name, is_text});
    }
  }

  Found next() override {
    while (rows_done_ == first_rows_[groups_begun_]) {
      if (rows_done_ == first_rows_.back() || file_offset() >= share_.end) return Found::end;
      const int group = groups_begun_++;
      if (file_offset() < share_.begin) rows_done_ = first_rows_[groups_begun_];
      if (rows_done_ == first_rows_[groups_begun_]) continue;
      for (const Source& source : sources_)
        ask_arrow([&] { source.file->begin_row_group(group, source.column); });
    }
    ++rows_done_;
    if (has_records_) return Found::document;
    const std::optional<std::string_view> text = next_text(sources_[0]);
    is_usable_ = text.has_value();
    unread_ = text.value_or("");
    return Found::document;
  }

  Record read_record() override {
    using Kind = FieldValue::Kind;
    Record record = unread_fields_;
    for (const Source& source : sources_) {
      FieldValue& value = record[source.name];
      if (source.is_text) {
        const std::optional<std::string_view> text = next_text(source);
        value = {text ? Kind::text : Kind::null, std::string(text.value_or(""))};
      } else {
        ask_arrow([&] {
          value.kind = source.file->next_numbers(value.numbers) ? Kind::numbers : Kind::null;
        });
      }
    }
    return record;
  }

  bool read(std::string& out, std::size_t limit) override {
    const std::size_t room = std::max<std::size_t>(limit - std::min(limit, out.size()), 4);
    const std::size_t part = character_start(unread_, std::min(room, unread_.size()));
    out += unread_.substr(0, part);
    unread_.remove_prefix(part);
    return unread_.empty();
  }

  bool is_usable() const override { return is_usable_; }
  Index place() const override { return rows_done_; }

  Index file_offset() override {
    return static_cast<Index>(static_cast<__int128>(file_.facts.bytes) * rows_done_ /
                              std::max<Index>(first_rows_.back(), 1));
  }

 private:
  /// One column that is read.
  struct Source {
    std::unique_ptr<ParquetFile> file;
    int column = 0;
    std::string name;
    bool is_text = true;
  };

  /// Nothing if it is null or not valid Unicode.
  std::optional<std::string_view> next_text(const Source& source) const {
    std::optional<std::string_view> row;
    ask_arrow([&] { row = source.file->next_row(); });
    return row && valid_utf8_prefix(*row) == row->size() ? row : std::nullopt;
  }

  template <typename Call>
  void ask_arrow(const Call& call) const {
    try {
      call();
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      const std::string_view reason = error.what();
      // Arrow has one status for damage and for failed calls, and only the latter name an errno.
      if (reason.find("[errno ") != std::string_view::npos)
        throw RunError("cannot read {}: {}.", file_.path, reason);
      throw InputError("{} cannot be read as Parquet: {}. Copy or download it again.", file_.path,
                       reason.substr(0, reason.find_last_not_of(".\n") + 1));
    }
  }

  int find_column(const std::vector<ParquetFile::Column>& columns, const std::string& name) const {
    std::string others;
    for (int i = 0; const ParquetFile::Column& column : columns) {
      if (column.name == name && column.is_text) return i;
      if (column.name == name) {
        throw InputError("{}: the column {} holds {}, not strings. Name the text's column {}",
                         file_.path, json_quote(name), column.type, kNameTheColumn);
      }
      if (others.size() < 200)
        others.append(others.empty() ? ", only " : ", ").append(column.name, 0, 60);
      ++i;
    }
    throw InputError("{}: there is no column {}{}. Name the text's column {}", file_.path,
                     json_quote(name), others, kNameTheColumn);
  }

  const TextFile& file_;
  Range share_;
  std::vector<Source> sources_;
  bool has_records_ = false;
  Record unread_fields_;              ///< Every column, by its name alone.
  std::vector<Index> first_rows_{0};  ///< Of each row group, and then the number of rows.
  int groups_begun_ = 0;
  Index rows_done_ = 0;
  std::string_view unread_;
  bool is_usable_ = true;
};

}  // namespace

void require_parquet_reader(const std::string& path) {
  parquet_reader(path);
}

std::unique_ptr<RowReader> read_parquet_rows(const TextFile& file, Range share,
                                             const TextColumn& column) {
  return std::make_unique<ParquetRows>(file, share, column);
}

}  // namespace anygrid
