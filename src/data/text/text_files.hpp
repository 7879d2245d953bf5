#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anygrid/core/findings.hpp"
#include "anygrid/core/range.hpp"

namespace anygrid {

struct TextFile {
  enum class Format { plain, json_lines, json_array, parquet };
  struct Facts {
    Index bytes = 0;
    Format format = Format::plain;
    bool compressed = false;
    bool has_bom = false;
  };
  std::string path;
  Facts facts;

  /// Otherwise the file is one document.
  bool has_rows() const { return facts.format != Format::plain; }
};

struct TextRules {
  /// Tells a folder's arrays of rows from its other JSON arrays. None for examples to fine-tune on.
  std::optional<std::string> column = "text";
  /// For a run that the first release began. It left out a folder's JSON arrays and whatever it
  /// took for binary, and read `a.jsonl.bgz` as plain text.
  bool as_released = false;
};

/// The files that a path stands for, in order: itself, the matches of a pattern, or all text in and
/// below a folder. Throws InputError if there are none; notes what it leaves out.
std::vector<TextFile> list_text_files(const std::string& path, Findings& findings,
                                      const TextRules& rules = {});

/// "a, b, c, and 5 more"
std::string list_a_few(std::vector<std::string> items);

Index total_bytes(const std::vector<TextFile>& files);

/// The error for a data path that does not exist, with the download command if it names S3 or the
/// hub.
InputError missing_data(const std::string& path, bool may_be_hub_name);

}  // namespace anygrid
