#pragma once

#include <fmt/format.h>

#include <cstdlib>

#include "support/job.hpp"

namespace anygrid::test {

/// A job that trains and validates on 40 sums such as "4+7=" and "11", with a cache of its own.
class TuningJob : public Job {
 public:
  explicit TuningJob(const Words& overrides = {}) {
    std::string rows;
    for (int row = 0; row < 40; ++row) {
      rows += fmt::format(R"({{"prompt": "{}+{}=", "completion": "{}"}})", row / 8, row % 8,
                          row / 8 + row % 8) +
              '\n';
    }
    scratch().write("rows.jsonl", rows);
    set("data.dataset=" + dataset()).set("validation.dataset=" + dataset());
    for (const std::string& text : overrides) set(text);
    setenv("ANYGRID_CACHE", (scratch() / "cache").c_str(), 1);
  }
  TuningJob(const TuningJob&) = delete;
  TuningJob& operator=(const TuningJob&) = delete;
  ~TuningJob() { unsetenv("ANYGRID_CACHE"); }

  std::string dataset() const {
    return "{sft_dataloader: true, hf_dataset_or_datasets: " + scratch() / "rows.jsonl" + "}";
  }
};

}  // namespace anygrid::test
