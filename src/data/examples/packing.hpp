#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "anygrid/core/range.hpp"

namespace anygrid {

struct PackingRules {
  Index capacity = 0;  ///< Tokens in a sample: sequence_length + 1.
  bool packs = true;   ///< Otherwise each example is a sample.
};

/// What has become of a dataset's examples.
struct ExampleCounts {
  Index unlabelled = 0;  ///< These are left out, and the other counts are without them.
  Index examples = 0;
  Index cut = 0;
  Index blurred_seams = 0;
  Index tokens = 0;
  Index labels = 0;
  Index samples = 0;

  std::array<Index*, 7> all() {
    return {&unlabelled, &examples, &cut, &blurred_seams, &tokens, &labels, &samples};
  }
};

/// Puts whole examples into samples by best-fit decreasing (Ding et al. 2024, arXiv:2404.10830),
/// within windows of consecutive examples. Runs go on with files that are made again, so the result
/// can never change.
class Packer {
 public:
  /// A window has as many examples as this many samples could hold, so that its last sample, which
  /// may be nearly empty, wastes at most 0.4%.
  static constexpr Index kWindowSamples = 256;

  using Sink = std::function<void(std::span<const std::int32_t> sample)>;

  /// Adds to `counts`, which must outlive it.
  Packer(const PackingRules& rules, ExampleCounts& counts, Sink sink)
      : rules_(rules), counts_(counts), sink_(std::move(sink)) {}

  /// Takes in an example's marked tokens.
  void add(std::span<const std::int32_t> example);

  /// Hands over the samples of the open window.
  void flush();

 private:
  PackingRules rules_;
  ExampleCounts& counts_;
  Sink sink_;
  std::vector<std::int32_t> window_;
  std::vector<Range> examples_;  ///< In `window_`.
};

/// "23 examples in 9 samples, which are 41.0% labels and 3.0% padding; 0.0% of the ... are cut"
std::string describe_examples(const ExampleCounts& counts, const PackingRules& rules);

/// What the user should know of the dataset `name`. Throws InputError if it has no label at all.
std::vector<std::string> judge_examples(const ExampleCounts& counts, const PackingRules& rules,
                                        const std::string& name);

}  // namespace anygrid
