#include "anygrid/data/training_data.hpp"

#include "anygrid/comm/communicator.hpp"
#include "anygrid/core/text.hpp"
#include "datasets.hpp"
#include "permutation.hpp"
#include "stages.hpp"

namespace anygrid {
namespace {

struct OpenStage {
  DataStage config;
  Range steps;
  std::vector<OpenDataset> datasets;  ///< One for each member of its blend.
};

/// Notes the epoch that `sample`, counted through all of them, begins.
void note_new_epoch(Index step, Index sample, const OpenDataset& dataset, Findings& findings) {
  if (!dataset.corpus || sample == 0 || sample % dataset.corpus->samples() != 0) return;
  // A tiny dataset would otherwise fill the log.
  const Index epoch = sample / dataset.corpus->samples() + 1;
  if (epoch > 4 && !std::has_single_bit<std::uint64_t>(epoch)) return;
  findings.notes.push_back(fmt::format("step {} begins epoch {} of {}, which has {}", step, epoch,
                                       dataset.name, plural(dataset.corpus->samples(), "sample")));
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

  DataPosition start_of(const OpenStage& open, DataPosition::Rules rules) const {
    DataPosition start = start_of_stage(config, open.config, rules);
    for (std::size_t i = 0; i < start.members.size(); ++i) {
      const OpenDataset& dataset = open.datasets[i];
      start.members[i].fingerprint = dataset.fingerprint;
      start.members[i].document_ends = dataset.document_ends;
      start.members[i].samples = dataset.corpus ? dataset.corpus->samples() : 0;
    }
    return start;
  }

  void enter_stage(Index step, Findings& findings) {
    position.enter(start_of(*stage, position.rules));
    if (config.stages.size() > 1) {
      findings.notes.push_back(
          fmt::format("step {} begins the data stage {}", step, json_quote(stage->config.name)));
    }
    for (std::size_t i = 0; i < position.members.size(); ++i) {
      const DataPosition::Member& member = position.members[i];
      if (!member.inherited) continue;
      findings.notes.push_back(
          fmt::format("{} finishes its epoch, which has {} left, in the order in which it began",
                      stage->datasets[i].name,
                      plural(member.samples - member.start % member.samples, "sample")));
    }
  }

  /// Its number in its dataset's files; for random tokens, in their endless sequence.
  Index shuffled(const Draw& draw) const {
    const Corpus* corpus = stage->datasets[draw.member].corpus.get();
    if (corpus == nullptr) return draw.sample;
    const EpochOrder& order = order_of(draw);
    const Index size = corpus->samples();
    const Index in_epoch = draw.sample % size;
    return order.shuffle ? permuted(in_epoch, size, combine(order.seed, draw.sample / size))
                         : in_epoch;
  }

  const EpochOrder& order_of(const Draw& draw) const {
    return position.order_of(position.members[draw.member], draw.sample);
  }

  Config config;
  std::vector<OpenStage> stages;
  const OpenStage* stage = nullptr;
  DataPosition position;
  std::vector<Draw> draws;  ///< The current step's samples.
  std::vector<ExampleSummary> examples;
};

TrainingData::TrainingData(const Config& config, const Communicator& world, Console& console,
                           Index first_step, const NamedFiles& tokenizer_copy)
    : TrainingData(config, world, console, first_step, tokenizer_copy, {}) {}

TrainingData::TrainingData(const Config& config, const Communicator& world, Console& console,
                           Index first_step, const NamedFiles& tokenizer_copy,
                           std::string_view position)
    : TrainingData(config, world, console, first_step, tokenizer_copy, position, {}) {}

TrainingData::TrainingData(const Config& config, const Communicator& world, Console& console,
                           Index first_step, const NamedFiles& tokenizer_copy,
                           std::string_view position, const TokenizingHooks& hooks)
    : state_(std::make_unique<State>()) {
  state_->config = config;
  state_->draws.reserve(config.tokens.global_batch_size);
  std::vector<DatasetSpec> distinct;
  std::vector<std::vector<std::size_t>> uses;  // For each stage, its members among those.
  for (std::size_t i = 0; i < config.stages.size(); ++i) {
    const DataStage& stage = config.stages[i];
    const Range steps = steps_of_stage(config, i);
    if (steps.empty() || steps.end <= first_step) continue;
    const bool as_released =
        world.agree([&] { return release_began(stage, position, config, first_step - 1); });
    std::vector<std::size_t>& used = uses.emplace_back();
    for (const BlendMember& member : blend_of(stage.dataset, as_released)) {
      used.push_back(std::ranges::find(distinct, member.dataset) - distinct.begin());
      if (used.back() == distinct.size()) distinct.push_back(member.dataset);
    }
    state_->stages.push_back({stage, steps});
  }
  const std::vector<OpenDataset> opened =
      open_datasets(distinct, config, tokenizer_copy, world, console, hooks);
  state_->examples = example_summaries(opened);
  for (std::size_t i = 0; i < uses.size(); ++i) {
    for (const std::size_t use : uses[i]) state_->stages[i].datasets.push_back(opened[use]);
  }
}

TrainingData::TrainingData(TrainingData&&) noexcept = default;
TrainingData::~TrainingData() = default;

void TrainingData::begin_step(Index step, Index global_batch, Findings& findings) {
  const OpenStage* stage = state_->stage = state_->stage_at(step);
  ensure(stage != nullptr, "the step belongs to a stage that was opened");
  DataPosition& position = state_->position;
  if (position.stage_start != stage->steps.begin) state_->enter_stage(step, findings);
  position.extra_tokens += global_batch * (position.order.sequence_length - position.first_length);
  state_->draws.resize(global_batch);
  for (State::Draw& draw : state_->draws) {
    draw.member = position.choose_member();
    DataPosition::Member& member = position.members[draw.member];
    draw.sample = member.start + member.taken++;
    note_new_epoch(step, draw.sample, stage->datasets[draw.member], findings);
  }
}

void TrainingData::read(Index sample_in_step, Sample out) const {
  ensure(sample_in_step >= 0 && sample_in_step < std::ssize(state_->draws),
         "the sample belongs to the step");
  const State::Draw& draw = state_->draws[sample_in_step];
  if (const Corpus* corpus = state_->stage->datasets[draw.member].corpus.get())
    return corpus->read(state_->shuffled(draw), out);
  read_random_sample(state_->order_of(draw).seed, draw.sample, state_->config.model.vocabulary,
                     out);
}

SampleOrigin TrainingData::trace(Index sample_in_step) const {
  const State::Draw& draw = state_->draws.at(sample_in_step);
  const OpenDataset& dataset = state_->stage->datasets[draw.member];
  SampleOrigin origin;
  if (dataset.corpus) {
    origin = dataset.corpus->trace(state_->shuffled(draw));
  } else {
    origin.tokens.resize(state_->config.tokens.sequence_length + 1);
    std::vector<std::int32_t> labels(origin.tokens.size());
    read(sample_in_step, {origin.tokens, labels});
  }
  origin.dataset = dataset.name;
  return origin;
}

const std::vector<ExampleSummary>& TrainingData::examples() const {
  return state_->examples;
}

const std::string& TrainingData::stage_name() const {
  return state_->stage->config.name;
}

std::string TrainingData::position() const {
  return state_->position.to_text();
}

Index TrainingData::tokens_in(Index consumed_samples) const {
  return consumed_samples * state_->position.first_length + state_->position.extra_tokens;
}

void TrainingData::restore(std::string_view position, Index step, Findings& findings) {
  DataPosition saved = read_position(position, state_->config, step, findings);
  const OpenStage* stage = state_->stage_at(step + 1);
  if (stage != nullptr && stage->steps.begin <= step) {
    const DataPosition start = state_->start_of(*stage, saved.rules);
    if (!findings.attempt([&] { saved.continue_with(start, member_names(stage->config), step); }))
      return;
    warn_of_released_order(saved, stage->config, findings);
  } else if (saved.stage_start > step) {
    throw RunError("the checkpoint's data position is damaged: at step {}, its stage began at {}.",
                   step, saved.stage_start);
  }
  DataPosition later = saved;
  for (const OpenStage& next : state_->stages) {
    if (next.steps.begin > step)
      warn_of_repeats(later, state_->start_of(next, later.rules), next.config, findings);
  }
  state_->position = std::move(saved);
  state_->draws.clear();
}

}  // namespace anygrid
