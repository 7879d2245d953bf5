#include "data/text/parquet_file.hpp"

#include <parquet/api/reader.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace anygrid {
namespace {

parquet::ReaderProperties streaming_properties() {
  parquet::ReaderProperties properties;
  // Otherwise a row group's whole column is read at once.
  properties.enable_buffered_stream();
  properties.set_buffer_size(1 << 20);
  properties.set_page_checksum_verification(true);
  return properties;
}

/// The stored columns below a field of the top level.
std::vector<int> leaves_of(const parquet::SchemaDescriptor& schema, int field) {
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    if (schema.GetColumnRoot(leaf) == schema.group_node()->field(field).get())
      leaves.push_back(leaf);
  }
  return leaves;
}

bool holds_numbers(const parquet::SchemaDescriptor& schema, int field) {
  const std::vector<int> leaves = leaves_of(schema, field);
  if (leaves.size() != 1 || schema.Column(leaves[0])->max_repetition_level() != 1) return false;
  const parquet::Type::type type = schema.Column(leaves[0])->physical_type();
  return type == parquet::Type::INT32 || type == parquet::Type::INT64 ||
         type == parquet::Type::BOOLEAN;
}

/// Lists of numbers, from the levels that Parquet stores with each item: a repetition level of 0
/// begins a row, and a definition level below the highest stands for a null or an empty list.
class NumberLists {
 public:
  NumberLists(std::shared_ptr<parquet::ColumnReader> reader, bool is_nullable)
      : reader_(std::move(reader)), empty_level_(is_nullable ? 1 : 0) {}

  bool next(std::vector<std::int64_t>& out) {
    if (!has_item()) throw std::runtime_error("a row group has fewer rows than it states");
    bool is_whole = true;
    do {
      const int level = definitions_[item_++];
      if (level == reader_->descr()->max_definition_level()) {
        out.push_back(values_[value_++]);
      } else if (level != empty_level_) {
        is_whole = false;
      }
    } while (has_item() && repetitions_[item_] > 0);
    return is_whole;
  }

 private:
  static constexpr int kBatch = 1024;

  bool has_item() {
    if (item_ < items_) return true;
    if (reader_->type() == parquet::Type::INT32) read_batch<parquet::Int32Reader>();
    if (reader_->type() == parquet::Type::INT64) read_batch<parquet::Int64Reader>();
    if (reader_->type() == parquet::Type::BOOLEAN) read_batch<parquet::BoolReader>();
    return items_ > 0;
  }

  template <typename Reader>
  void read_batch() {
    std::array<typename Reader::T, kBatch> values{};
    std::int64_t count = 0;
    items_ = static_cast<Reader&>(*reader_).ReadBatch(kBatch, definitions_.data(),
                                                      repetitions_.data(), values.data(), &count);
    std::ranges::copy(values, values_.begin());
    item_ = value_ = 0;
  }

  std::shared_ptr<parquet::ColumnReader> reader_;
  int empty_level_;
  std::array<std::int16_t, kBatch> definitions_{};
  std::array<std::int16_t, kBatch> repetitions_{};
  std::array<std::int64_t, kBatch> values_{};
  std::int64_t items_ = 0;
  std::int64_t item_ = 0;
  std::int64_t value_ = 0;
};

ParquetFile::Column describe(const parquet::SchemaDescriptor& schema, int field) {
  const parquet::schema::Node& node = *schema.group_node()->field(field);
  if (node.is_group() || node.is_repeated())
    return {node.name(), "lists or records", false, holds_numbers(schema, field)};
  const auto stored = static_cast<const parquet::schema::PrimitiveNode&>(node).physical_type();
  const parquet::LogicalType& meant = *node.logical_type();
  // Hive and Impala write strings as bare bytes.
  const bool may_be_text =
      meant.is_string() || meant.is_none() || meant.is_enum() || meant.is_JSON();
  return {node.name(), meant.is_none() ? parquet::TypeToString(stored) : meant.ToString(),
          stored == parquet::Type::BYTE_ARRAY && may_be_text};
}

/// Below Arrow's arrays, where strings, large strings and dictionaries are all one type.
class ArrowParquetFile : public ParquetFile {
 public:
  explicit ArrowParquetFile(const char* path)
      : file_(parquet::ParquetFileReader::OpenFile(path, false, streaming_properties())),
        metadata_(file_->metadata()) {}

  std::vector<Column> columns() const override {
    const parquet::schema::GroupNode& root = *metadata_->schema()->group_node();
    std::vector<Column> columns(root.field_count());
    for (int i = 0; i < root.field_count(); ++i) columns[i] = describe(*metadata_->schema(), i);
    return columns;
  }

  std::vector<std::int64_t> row_groups() const override {
    std::vector<std::int64_t> rows(metadata_->num_row_groups());
    for (int i = 0; i < std::ssize(rows); ++i) rows[i] = metadata_->RowGroup(i)->num_rows();
    return rows;
  }

  void begin_row_group(int group, int column) override {
    const parquet::SchemaDescriptor& schema = *metadata_->schema();
    const int leaf = leaves_of(schema, column).at(0);
    if (holds_numbers(schema, column)) {
      lists_.emplace(file_->RowGroup(group)->Column(leaf),
                     schema.group_node()->field(column)->is_optional());
      return;
    }
    reader_ =
        std::static_pointer_cast<parquet::ByteArrayReader>(file_->RowGroup(group)->Column(leaf));
    is_nullable_ = schema.Column(leaf)->max_definition_level() > 0;
    row_ = rows_ = 0;
  }

  std::optional<std::string_view> next_row() override {
    if (row_ == rows_) read_batch();
    const bool is_null = is_nullable_ && levels_[row_] == 0;
    ++row_;
    if (is_null) return {};
    const parquet::ByteArray& value = values_[value_++];
    return std::string_view(reinterpret_cast<const char*>(value.ptr), value.len);
  }

  bool next_numbers(std::vector<std::int64_t>& out) override { return lists_.value().next(out); }

 private:
  static constexpr int kBatch = 64;

  void read_batch() {
    std::int64_t values = 0;
    rows_ = reader_->ReadBatch(kBatch, levels_.data(), nullptr, values_.data(), &values);
    row_ = value_ = 0;
    const auto nulls = is_nullable_ ? std::count(levels_.begin(), levels_.begin() + rows_, 0) : 0;
    if (rows_ == 0 || values + nulls != rows_)
      throw std::runtime_error("a row group has fewer rows than it states");
  }

  std::unique_ptr<parquet::ParquetFileReader> file_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::shared_ptr<parquet::ByteArrayReader> reader_;
  std::optional<NumberLists> lists_;
  bool is_nullable_ = false;
  std::array<std::int16_t, kBatch> levels_{};      ///< For each row; 0 is a null.
  std::array<parquet::ByteArray, kBatch> values_;  ///< For each row that is not null.
  std::int64_t rows_ = 0;
  std::int64_t row_ = 0;
  std::int64_t value_ = 0;
};

}  // namespace

ParquetFile* anygrid_open_parquet_2(const char* path) {
  return new ArrowParquetFile(path);
}

}  // namespace anygrid
