#pragma once

#include <optional>
#include <string>

#include "anygrid/config/model_config.hpp"

namespace anygrid::interop {

struct ForeignFolder {
  std::string path;
  bool is_nanotron = false;
};

/// A hub name's folder in the local cache. Anything else is returned as it is.
std::string local_path(const std::string& name);

/// The folder that a path or hub name stands for, if it is another program's model.
std::optional<ForeignFolder> find_foreign_folder(const std::string& path);

/// Throws InputError for a folder of nanotron's steps that find_foreign_folder() did not accept.
void refuse_unnamed_step(const std::string& path);

/// The anygrid checkpoint that a path stands for. Otherwise throws an InputError that says what a
/// model looks like, or how to download it.
std::string find_checkpoint(const std::string& path);

/// Where the tokenizer of a foreign model is, as a config would name it; empty if unknown.
std::string find_tokenizer(const ForeignFolder& folder);

/// Throws InputError unless an import may create a file of this name.
void expect_new_file(const std::string& file);

/// For the result of an import or an export. Throws InputError if that cannot be done.
void create_folders(const std::string& folder);

/// The comment of config::NanotronOrigin for the weights at a path. Empty if they do not descend
/// from nanotron's, and nothing if the path holds no weights that can be read. The start of a job
/// reports such faults, where they matter.
std::optional<std::string> find_origin(const std::string& path);

/// Throws InputError unless the model that is `stored` at `path` computes the same as `wanted`.
void expect_model(const ModelConfig& stored, const ModelConfig& wanted, const std::string& path);

}  // namespace anygrid::interop
