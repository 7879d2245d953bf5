#include "packing.hpp"

#include <set>

#include "anygrid/core/error.hpp"
#include "anygrid/core/text.hpp"
#include "marked_tokens.hpp"

namespace anygrid {
namespace {

using Samples = std::vector<std::vector<Range>>;

/// The longest example first, each into the fullest sample that has room, and else into a new one.
Samples fit_best(std::vector<Range> examples, Index capacity) {
  std::ranges::stable_sort(examples, std::greater{}, &Range::size);
  Samples samples;
  std::set<std::pair<Index, std::size_t>> rooms;  // Of each sample, with its number.
  for (const Range example : examples) {
    auto fit = rooms.lower_bound({example.size(), 0});
    if (fit == rooms.end()) {
      fit = rooms.emplace(capacity, samples.size()).first;
      samples.emplace_back();
    }
    const auto [room, sample] = rooms.extract(fit).value();
    samples[sample].push_back(example);
    rooms.emplace(room - example.size(), sample);
  }
  return samples;
}

double percent(Index part, Index whole) {
  return 100 * static_cast<double>(part) / static_cast<double>(std::max<Index>(whole, 1));
}

}  // namespace

void Packer::add(std::span<const std::int32_t> example) {
  const std::span kept = example.first(std::min(std::ssize(example), rules_.capacity));
  const Index labels = std::ranges::count_if(
      kept, [](std::int32_t token) { return marked::has(token, marked::kLabel); });
  if (labels == 0) {
    ++counts_.unlabelled;
    return;
  }
  ++counts_.examples;
  counts_.cut += kept.size() < example.size() ? 1 : 0;
  counts_.blurred_seams += marked::has(kept[0], marked::kBlurredSeam) ? 1 : 0;
  counts_.tokens += std::ssize(kept);
  counts_.labels += labels;
  if (std::ssize(window_) + std::ssize(kept) > kWindowSamples * rules_.capacity) flush();
  examples_.push_back(Range{0, std::ssize(kept)}.shifted(std::ssize(window_)));
  window_.insert(window_.end(), kept.begin(), kept.end());
  if (!rules_.packs) flush();
}

void Packer::flush() {
  std::vector<std::int32_t> tokens;
  for (const std::vector<Range>& sample : fit_best(examples_, rules_.capacity)) {
    tokens.clear();
    for (const Range example : sample)
      tokens.insert(tokens.end(), window_.begin() + example.begin, window_.begin() + example.end);
    sink_(tokens);
    ++counts_.samples;
  }
  window_.clear();
  examples_.clear();
}

std::string describe_examples(const ExampleCounts& counts, const PackingRules& rules) {
  const Index places = counts.samples * rules.capacity;
  return fmt::format(
      "{} in {}, which are {:.1f}% labels and {:.1f}% padding; {:.1f}% of the examples are cut",
      plural(counts.examples, "example"), plural(counts.samples, "sample"),
      percent(counts.labels, places), percent(places - counts.tokens, places),
      percent(counts.cut, counts.examples));
}

std::vector<std::string> judge_examples(const ExampleCounts& counts, const PackingRules& rules,
                                        const std::string& name) {
  const std::string reach = fmt::format("sequence_length + 1 = {} tokens", rules.capacity);
  if (counts.examples + counts.unlabelled == 0)
    throw InputError("{} has no rows. Name the files that hold the examples.", name);
  if (counts.examples == 0) {
    throw InputError(
        "of the {} of {}, none has a label within its first {}. Raise sequence_length, or see that "
        "the masks are not all 0, as they are from a chat template without {{% generation %}}.",
        plural(counts.unlabelled, "row"), name, reach);
  }
  const auto of_all = [&](Index count) {
    return fmt::format("{} of the {} of {}", format_count(count),
                       plural(counts.examples + counts.unlabelled, "row"), name);
  };
  std::vector<std::string> warnings;
  if (counts.unlabelled > 0) {
    warnings.push_back(fmt::format("left out {}, for having no label within the first {}",
                                   of_all(counts.unlabelled), reach));
  }
  if (counts.cut > 0) {
    warnings.push_back(fmt::format("cut {} to {}, so the model does not learn how those end",
                                   of_all(counts.cut), reach));
  }
  if (counts.blurred_seams > 0) {
    warnings.push_back(fmt::format(
        "in {}, a token spans the end of the prompt and is no label. End prompts with a line "
        "break, or move a space at their end to the start of the completion",
        of_all(counts.blurred_seams)));
  }
  return warnings;
}

}  // namespace anygrid
