#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "anygrid/config/config.hpp"
#include "anygrid/core/findings.hpp"
#include "anygrid/data/tokenizer.hpp"

namespace anygrid {

struct DatasetSurvey {
  std::string stage;
  std::string name;
  double weight = 1;       ///< Its share of the stage's samples.
  Index samples = 0;       ///< In one epoch; 0 for random tokens, which have no end.
  bool estimated = false;  ///< Text that has yet to be tokenized.
  double epochs = 0;       ///< Passes over it during the stage.
  double steps_per_epoch = 0;
  std::string examples = {};  ///< For fine-tuning: the shares of labels, padding and cut examples.
};

/// Sizes the datasets of every stage quickly, on one process, writing nothing. Lists every problem
/// of the training and validation data, and leaves out the datasets that have one.
///
/// Given the position saved at `step`, it passes over finished stages and checks the one under way
/// as TrainingData::restore does, except for the contents of text that needs tokenizing.
std::vector<DatasetSurvey> survey_data(const Config& config, Findings& findings,
                                       std::string_view position = {}, Index step = 0,
                                       const NamedFiles& tokenizer_copy = {});

}  // namespace anygrid
