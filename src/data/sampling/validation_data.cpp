#include "anygrid/core/text.hpp"
#include "anygrid/data/training_data.hpp"
#include "datasets.hpp"

namespace anygrid {

struct ValidationData::State {
  void add(const std::string& name, const std::shared_ptr<const Corpus>& corpus) {
    sets.push_back({name, {size, size + corpus->samples()}});
    corpora.push_back(corpus);
    size += corpus->samples();
  }

  std::vector<ValidationSet> sets;
  std::vector<std::shared_ptr<const Corpus>> corpora;  ///< One for each set.
  Index size = 0;
  std::vector<ExampleSummary> examples;
};

ValidationData::ValidationData(const Config& config, const Communicator& world, Console& console,
                               const NamedFiles& tokenizer_copy)
    : ValidationData(config, world, console, tokenizer_copy, {}) {}

ValidationData::ValidationData(const Config& config, const Communicator& world, Console& console,
                               const NamedFiles& tokenizer_copy, const TokenizingHooks& hooks)
    : state_(std::make_unique<State>()) {
  const std::vector<BlendMember> members = validation_members(config);
  ensure(!members.empty(), "there is a validation dataset");
  std::vector<DatasetSpec> datasets(members.size());
  std::ranges::transform(members, datasets.begin(), &BlendMember::dataset);
  const std::vector<OpenDataset> opened =
      open_datasets(datasets, config, tokenizer_copy, world, console, hooks);
  state_->examples = example_summaries(opened);
  for (std::size_t i = 0; i < members.size(); ++i) {
    const std::vector<std::string>& names = members[i].names;
    if (opened[i].parts.empty()) state_->add(join(names, " + "), opened[i].corpus);
    for (std::size_t part = 0; part < opened[i].parts.size(); ++part)
      state_->add(names[part], opened[i].parts[part]);
  }
}

ValidationData::ValidationData(ValidationData&&) noexcept = default;
ValidationData::~ValidationData() = default;

Index ValidationData::size() const {
  return state_->size;
}

const std::vector<ValidationSet>& ValidationData::sets() const {
  return state_->sets;
}

const std::vector<ExampleSummary>& ValidationData::examples() const {
  return state_->examples;
}

void ValidationData::read(Index sample, Sample out) const {
  ensure(sample >= 0 && sample < size(), "the validation sample exists");
  for (std::size_t i = 0; i < state_->sets.size(); ++i) {
    const Range samples = state_->sets[i].samples;
    if (samples.contains(sample)) return state_->corpora[i]->read(sample - samples.begin, out);
  }
}

}  // namespace anygrid
