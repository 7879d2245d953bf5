#include "anygrid/data/training_data.hpp"

#include <cmath>

#include "anygrid/core/text.hpp"
#include "datasets.hpp"
#include "permutation.hpp"
#include "position.hpp"

namespace anygrid {
namespace {

struct OpenStage {
  std::string name;
  Range steps;
  DataPosition start;
  std::vector<OpenDataset> datasets;  ///< One for each of start.members.
};

/// How the stage in the config differs from the one that was under way; empty if it does not.
std::vector<std::string> stage_changes(const DataPosition& saved, const OpenStage& stage) {
  const DataPosition& now = stage.start;
  std::vector<std::string> changes;
  const auto compare = [&](std::string_view what, auto before, auto after) {
    if (before != after)
      changes.push_back(fmt::format("{} was {}, and is {}", what, before, after));
  };
  compare("the data seed", saved.seed, now.seed);
  compare("sequence_length", saved.sequence_length, now.sequence_length);
  compare("shuffle", saved.shuffle, now.shuffle);
  compare("the number of datasets", saved.members.size(), now.members.size());
  if (saved.members.size() != now.members.size()) return changes;
  for (std::size_t i = 0; i < now.members.size(); ++i) {
    const std::string& name = stage.datasets[i].name;
    if (saved.members[i].fingerprint != now.members[i].fingerprint) {
      changes.push_back(fmt::format("the dataset {} gives other tokens than before", name));
    }
    if (std::abs(saved.members[i].weight - now.members[i].weight) > 1e-12) {
      compare("the share in dataset_weights of " + name, saved.members[i].weight,
              now.members[i].weight);
    }
  }
  return changes;
}

}  // namespace

struct TrainingData::State {
  struct Draw {
    std::size_t member;
    Index sample;  ///< Counted through all epochs, before shuffling.
  };

  const OpenStage* stage_at(Index step) const {
    for (const OpenStage& candidate : stages) {
      if (candidate.steps.contains(step)) return &candidate;
    }
    return nullptr;
  }

  Index vocabulary = 0;
  bool has_several_stages = false;
  std::vector<OpenStage> stages;
  const OpenStage* stage = nullptr;
  DataPosition position;
  std::vector<Draw> draws;  ///< The current step's samples.
};

TrainingData::TrainingData(const Config& config, const Communicator& world, Console& console,
                           Index first_step)
    : state_(std::make_unique<State>()) {
  state_->vocabulary = config.model.vocabulary;
  state_->has_several_stages = config.stages.size() > 1;
  state_->draws.reserve(config.tokens.global_batch_size);
  std::vector<DatasetSpec> distinct;
  std::vector<std::size_t> uses;
  for (std::size_t i = 0; i < config.stages.size(); ++i) {
    const DataStage& stage = config.stages[i];
    const Range steps = steps_of_stage(config, i);
    if (steps.empty() || steps.end <= first_step) continue;
    DataPosition start{.stage_start = stage.first_step,
                       .seed = stage.seed,
                       .sequence_length = config.tokens.sequence_length,
                       .shuffle = stage.dataset.shuffle};
    for (const auto& [dataset, weight] : blend_of(stage.dataset)) {
      uses.push_back(std::find(distinct.begin(), distinct.end(), dataset) - distinct.begin());
      if (uses.back() == distinct.size()) distinct.push_back(dataset);
      start.members.push_back({.weight = weight});
    }
    state_->stages.push_back({stage.name, steps, start});
  }
  const std::vector<OpenDataset> opened = open_datasets(distinct, config, world, console);
  auto use = uses.begin();
  for (OpenStage& stage : state_->stages) {
    for (DataPosition::Member& member : stage.start.members) {
      member.fingerprint = stage.datasets.emplace_back(opened[*use++]).fingerprint;
    }
  }
}

TrainingData::TrainingData(TrainingData&&) noexcept = default;
TrainingData::~TrainingData() = default;

void TrainingData::begin_step(Index step, Index global_batch, Findings& findings) {
  const OpenStage* stage = state_->stage = state_->stage_at(step);
  ensure(stage != nullptr, "the step belongs to a stage that was opened");
  DataPosition& position = state_->position;
  if (position.stage_start != stage->steps.begin) {
    position.enter(stage->start);
    if (state_->has_several_stages) {
      findings.notes.push_back(
          fmt::format("step {} begins the data stage {}", step, json_quote(stage->name)));
    }
  }
  state_->draws.resize(global_batch);
  for (State::Draw& draw : state_->draws) {
    draw.member = position.choose_member();
    DataPosition::Member& member = position.members[draw.member];
    draw.sample = member.start + member.taken++;
    const OpenDataset& dataset = stage->datasets[draw.member];
    if (!dataset.corpus || draw.sample == 0 || draw.sample % dataset.corpus->samples() != 0)
      continue;
    // A tiny dataset would otherwise fill the log.
    const Index epoch = draw.sample / dataset.corpus->samples() + 1;
    if (epoch <= 4 || std::has_single_bit<std::uint64_t>(epoch)) {
      findings.notes.push_back(fmt::format("step {} begins epoch {} of {}, which has {}", step,
                                           epoch, dataset.name,
                                           plural(dataset.corpus->samples(), "sample")));
    }
  }
}

void TrainingData::read(Index sample_in_step, Sample out) const {
  ensure(sample_in_step >= 0 && sample_in_step < std::ssize(state_->draws),
         "the sample belongs to the step");
  const auto [member, sample] = state_->draws[sample_in_step];
  const DataPosition& position = state_->position;
  const Corpus* corpus = state_->stage->datasets[member].corpus.get();
  if (corpus == nullptr) return read_random_sample(position.seed, sample, state_->vocabulary, out);
  const Index size = corpus->samples();
  const Index in_epoch = sample % size;
  const std::uint64_t key = combine(position.seed, sample / size);
  corpus->read(position.shuffle ? permuted(in_epoch, size, key) : in_epoch, out);
}

std::string TrainingData::position() const {
  return state_->position.to_text();
}

void TrainingData::restore(std::string_view position, Index step, Findings& findings) {
  DataPosition saved = DataPosition::from_text(position);
  const OpenStage* stage = state_->stage_at(step + 1);
  if (stage != nullptr && stage->steps.begin <= step) {
    const std::vector<std::string> changes = stage_changes(saved, *stage);
    if (!changes.empty()) {
      findings.problems.push_back(fmt::format(
          "the data differs from what the checkpoint at step {} was reading: {}. Change it back, "
          "add an entry to data_stages with start_training_step: {}, or start a new run from the "
          "weights alone with model.init_method.path.",
          step, join(changes, "; "), step + 1));
      return;
    }
    saved.stage_start = stage->steps.begin;
  } else if (saved.stage_start > step) {
    throw RunError("the checkpoint's data position is damaged: at step {}, its stage began at {}.",
                   step, saved.stage_start);
  }
  state_->position = std::move(saved);
  state_->draws.clear();
}

struct ValidationData::State {
  std::vector<OpenDataset> datasets;
  Index size = 0;
};

ValidationData::ValidationData(const Config& config, const Communicator& world, Console& console)
    : state_(std::make_unique<State>()) {
  ensure(config.validation && config.validation->kind != DatasetConfig::Kind::random,
         "there is a validation dataset");
  std::vector<DatasetSpec> datasets;
  for (const BlendMember& member : blend_of(*config.validation)) datasets.push_back(member.dataset);
  state_->datasets = open_datasets(datasets, config, world, console);
  for (const OpenDataset& dataset : state_->datasets) state_->size += dataset.corpus->samples();
}

ValidationData::ValidationData(ValidationData&&) noexcept = default;
ValidationData::~ValidationData() = default;

Index ValidationData::size() const {
  return state_->size;
}

void ValidationData::read(Index sample, Sample out) const {
  ensure(sample >= 0 && sample < size(), "the validation sample exists");
  for (const OpenDataset& dataset : state_->datasets) {
    if (sample < dataset.corpus->samples()) return dataset.corpus->read(sample, out);
    sample -= dataset.corpus->samples();
  }
}

}  // namespace anygrid
