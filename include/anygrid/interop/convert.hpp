#pragma once

#include "anygrid/core/console.hpp"
#include "anygrid/core/tensor.hpp"
#include "anygrid/interop/stored_model.hpp"

/// Whole models in and out, in one process. Neither direction overwrites anything, or leaves a
/// part of its output behind when it fails.
namespace anygrid {

/// Writes a checkpoint of weights alone, with the tokenizer inside it.
void import_model(const StoredModel& source, const std::string& file, Console& console);

struct ExportOptions {
  DType dtype = DType::f32;           ///< Or bf16.
  Index shard_bytes = 5'000'000'000;  ///< A file exceeds this only to hold a single tensor.
};

/// Writes what transformers' from_pretrained loads, into a new or empty folder.
void export_model(const StoredModel& source, const std::string& folder,
                  const ExportOptions& options, Console& console);

}  // namespace anygrid
