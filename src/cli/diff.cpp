#include "anygrid/checkpoint/difference.hpp"
#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/cli/commands.hpp"
#include "anygrid/comm/communicator.hpp"
#include "anygrid/core/text.hpp"

namespace anygrid {
namespace {

/// Empty if the second checkpoint has the same dataset, and both are sound.
std::string describe_difference(const CheckpointReader& first, const Dataset& dataset,
                                const CheckpointReader& second) {
  const Dataset* other = second.find(dataset.slot, dataset.name);
  if (other == nullptr) return "only in " + first.path();
  if (other->shape() != dataset.shape())
    return fmt::format("shape {} against {}", dataset.shape(), other->shape());
  const Difference difference = compare_values(first, dataset, second, *other);
  std::vector<std::string> parts;
  if (difference.elements > 0) {
    parts.push_back(fmt::format("{} of {} values differ, by at most {:.3g} (relative norm {:.3g})",
                                format_count(difference.elements), format_count(dataset.size()),
                                difference.largest, difference.relative));
  }
  if (!difference.first_sound) parts.push_back("damaged in " + first.path());
  if (!difference.second_sound) parts.push_back("damaged in " + second.path());
  return join(parts, "; ");
}

/// Prints a line for each difference, and returns whether there was none. The grid, the config and
/// the sources are no part of the state.
bool print_differences(const CheckpointReader& first, const CheckpointReader& second,
                       Console& console) {
  const Progress& a = first.header().progress;
  const Progress& b = second.header().progress;
  const auto compare_counts = [&](const char* name, Index left, Index right) {
    if (left != right) console.say(fmt::format("{}: {} against {}", name, left, right));
  };
  compare_counts("step", a.step, b.step);
  compare_counts("consumed_samples", a.consumed_samples, b.consumed_samples);
  compare_counts("adam_step", a.adam_step, b.adam_step);

  Index compared = 0;
  Index differing = 0;
  const auto report = [&](const Dataset& dataset, const std::string& difference) {
    ++compared;
    if (difference.empty()) return;
    ++differing;
    console.say(fmt::format("{}: {}", dataset.path(), difference));
  };
  for (const Dataset& dataset : first.datasets())
    report(dataset, describe_difference(first, dataset, second));
  for (const Dataset& dataset : second.datasets()) {
    if (first.find(dataset.slot, dataset.name) == nullptr)
      report(dataset, "only in " + second.path());
  }

  const bool same = differing == 0 && a == b;
  console.say(same ? fmt::format("identical, bit for bit: {} at step {}, digest {}",
                                 plural(compared, "dataset"), a.step,
                                 format_digest(first.header().digest))
                   : fmt::format("{} of {} differ", differing, plural(compared, "dataset")));
  return same;
}

}  // namespace

ExitStatus run_diff(const DiffArguments& arguments, Session& session) {
  const bool same = session.world.agree([&] {
    if (session.world.rank() != 0) return true;
    const std::string first = resolve_checkpoint(arguments.first);
    const std::string second = resolve_checkpoint(arguments.second);
    return print_differences(CheckpointReader(first), CheckpointReader(second), session.console);
  });
  return session.world.reduced<Index>(same ? 1 : 0, Reduce::min) == 1 ? ExitStatus::done
                                                                      : ExitStatus::failure;
}

}  // namespace anygrid
