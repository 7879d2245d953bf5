#include <cmath>

#include "anygrid/interop/stored_model.hpp"
#include "anygrid/train/job.hpp"
#include "data/files/share.hpp"
#include "data/sampling/cross_check.hpp"
#include "trained_model.hpp"
#include "validation.hpp"

namespace anygrid {
namespace {

/// On rank 0, also gives the start its tokenizer's files, as a training job does.
void check_validation_data(Start& start, const Communicator& world, Findings& findings) {
  on_first_rank(world, [&] {
    NamedFiles& files = start.header.files;
    if (files.empty()) files = tokenizer_files(start.config.tokenizer);
    cross_check_validation(start.config, files, findings);
    findings.throw_problems();
  });
}

}  // namespace

Evaluation evaluate(const JobRequest& request, const Communicator& world, Console& console) {
  if (!request.config.validation) {
    throw SharedError(
        ExitStatus::bad_input,
        "eval needs data: add validation.dataset to the config, with the keys of data.dataset");
  }
  Findings findings;
  Start start = find_weights(request.config, request.resume, world, findings);
  const Machine machine(request, world);
  expect_room(start.config, machine, Work::evaluation);
  machine.choose_kernels(start.config, console);
  check_validation_data(start, world, findings);
  const ValidationData data(start.config, world, console, start.header.files);
  for (const ExampleSummary& examples : data.examples())
    std::ranges::copy(examples.warnings, std::back_inserter(findings.warnings));
  TrainedModel model(start.config, machine, Work::evaluation);
  model.load(start, machine, console);
  const auto [score, losses] = validate(model.trainer, data, start.config.tokens);
  if (!std::isfinite(score.sum))
    throw SharedError(
        ExitStatus::failure,
        fmt::format("the loss of {} is not finite: evaluate an earlier checkpoint", start.path));
  return {start.path, start.header.progress.step, score, losses, findings.warnings};
}

}  // namespace anygrid
