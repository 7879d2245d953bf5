#include "arguments.hpp"

#include <CLI/CLI.hpp>

#include <cstdio>
#include <memory>

#include "anygrid/comm/communicator.hpp"
#include "anygrid/config/load.hpp"
#include "anygrid/core/version.hpp"
#include "anygrid/train/stop.hpp"
#include "core/log.hpp"
#include "core/strings.hpp"

namespace anygrid {
namespace {

constexpr int kMostRanks = 1 << 24;
constexpr const char* kCheckpointHelp = "A checkpoint file, or a folder, meaning its newest";

/// Checks that the text is a decimal count, and rewrites it so that "010" is not taken for octal.
CLI::Validator whole_number(Index least, Index most = Index{1} << 53) {
  return {[least, most](std::string& text) -> std::string {
            std::string digits = text;
            std::erase(digits, '_');
            char* end = nullptr;
            const double value = std::strtod(digits.c_str(), &end);
            const bool in_range =
                value >= static_cast<double>(least) && value <= static_cast<double>(most);
            if (digits.empty() || *end != '\0' || !in_range || value != std::floor(value)) {
              return fmt::format("{} is not a whole number from {}{}", text, least,
                                 most < kMostRanks ? fmt::format(" to {}", most) : " up");
            }
            text = std::to_string(static_cast<Index>(value));
            return "";
          },
          ""};
}

CLI::Validator rank_count() {
  return whole_number(1, kMostRanks);
}

CLI::Validator one_of(const std::vector<std::string>& words) {
  return CLI::IsMember(words, CLI::ignore_case);
}

/// `wanted` says in words what `is_allowed` accepts.
CLI::Validator number(bool (*is_allowed)(double), const char* wanted) {
  return {[=](const std::string& text) {
            char* end = nullptr;
            const double value = std::strtod(text.c_str(), &end);
            return *end == '\0' && is_allowed(value)
                       ? ""
                       : fmt::format("{} is not a number {}", text, wanted);
          },
          ""};
}

/// An unset shell variable must not pass for an option that was left out.
CLI::Validator not_empty() {
  return {[](const std::string& text) { return text.empty() ? "the value is empty" : ""; }, ""};
}

/// A number of bytes, such as 80GB or 1.5GiB.
CLI::Validator byte_size() {
  const std::map<std::string, double> units = {
      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},   {"tb", 1e12},
      {"k", 0x1p10},   {"m", 0x1p20},   {"g", 0x1p30},   {"t", 0x1p40}, {"kib", 0x1p10},
      {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}, {"", 1}};
  return {[units](std::string& text) -> std::string {
            char* end = nullptr;
            const double number = std::strtod(text.c_str(), &end);
            const auto unit = units.find(CLI::detail::to_lower(CLI::detail::trim_copy(end)));
            const double bytes = unit == units.end() ? 0 : number * unit->second;
            if (!(bytes >= 1 && bytes < 1e18))
              return text + " is not a size such as 80GB or 1.5GiB";
            text = std::to_string(static_cast<Index>(bytes));
            return "";
          },
          ""};
}

/// "FIRST-LAST" or "STEP".
Range parse_steps(const std::string& text) {
  const std::vector<std::string_view> ends = split(text, '-');
  const Index first = parse_number<Index>(ends.front()).value_or(0);
  const Index last = parse_number<Index>(ends.back()).value_or(0);
  if (ends.size() > 2 || first < 1 || last < first || last > Index{1} << 53) {
    throw CLI::ValidationError(
        "--profile", text + " is not FIRST-LAST with 1 <= FIRST <= LAST, such as 4-5, or one step");
  }
  return {first, last + 1};
}

void describe_device(CLI::App& app, std::string& device) {
  app.add_option("--device", device, "Where to compute; auto takes GPUs if every rank has one")
      ->transform(one_of({"auto", "cpu", "cuda"}));
}

void describe(CLI::App& app, JobArguments& job) {
  app.add_option("CONFIG", job.config, "A YAML config, in nanotron's format")->required();
  app.add_option("--tp", job.tp, "Tensor-parallel ranks (default: the config's)")
      ->transform(rank_count());
  app.add_option("--cp", job.cp, "Context-parallel ranks for each sequence (default: the config's)")
      ->transform(rank_count());
  app.add_option(
         "--dp", job.dp,
         "Data-parallel replicas (default: ranks / (tp x cp x pp)); never changes the batch")
      ->transform(rank_count());
  app.add_option("--ep", job.ep,
                 "Replicas that divide the experts among them (default: the config's)")
      ->transform(rank_count());
  app.add_option("--pp", job.pp, "Pipeline stages (default: the config's)")
      ->transform(rank_count());
  app.add_option("--zero", job.zero,
                 "ZeRO stage: 1 shards the moments, 2 also gradients, 3 also weights")
      ->transform(whole_number(0, 3));
  app.add_option_function<std::string>(
         "--grid", [&job](const std::string&) { job.chooses_grid = true; },
         "Choose what no other flag gives, for the ranks and the memory at hand")
      ->transform(one_of({"auto"}));
  describe_device(app, job.device);
  app.add_option("--stop-at", job.stop_at,
                 "Save and stop after this step, leaving the schedule as it is")
      ->type_name("STEP")
      ->transform(whole_number(0));
  app.add_option("--resume", job.resume, "A checkpoint file or folder to start from")
      ->type_name("PATH");
  app.add_option_function<std::string>(
         "--profile", [&job](const std::string& text) { job.profiled_steps = parse_steps(text); },
         "Time every operation and wait of these steps; print a table and write a trace")
      ->type_name("FIRST-LAST");
  app.add_option("--set", job.overrides, "Override a key of the config; may be repeated")
      ->type_name("key.path=YAML")
      ->allow_extra_args(false);
}

void describe(CLI::App& app, PlanArguments& plan) {
  describe(app, plan.job);
  app.add_option("--ranks", plan.ranks, "The job's MPI ranks")->required()->transform(rank_count());
  app.add_option("--memory-per-rank", plan.memory_per_rank,
                 "Rank the grids that fit, such as 80GB or 4GiB")
      ->type_name("SIZE")
      ->transform(byte_size());
  app.add_option("--ranks-per-node", plan.ranks_per_node, "For the estimate of time (default: 8)")
      ->transform(rank_count());
  app.add_flag("--json", plan.json, "Print JSON");
}

void describe(CLI::App& app, ReplayArguments& replay) {
  describe(app, replay.job);
  for (const char* option : {"--stop-at", "--profile"}) app.remove_option(app.get_option(option));
  app.get_option("--resume")->description("As the run was started with, if it was");
  app.add_option("--step", replay.step, "The last step to replay")
      ->type_name("STEP")
      ->required()
      ->transform(whole_number(1));
  app.add_option(
         "--from", replay.from,
         "Start from the newest checkpoint up to this step (default: the one before --step)")
      ->type_name("STEP")
      ->transform(whole_number(0));
}

void describe(CLI::App& app, SamplesArguments& samples) {
  describe(app, samples.job);
  // The command line of `train` may be reused, although the grid changes no sample.
  for (const char* option :
       {"--tp", "--cp", "--dp", "--ep", "--pp", "--zero", "--grid", "--device"})
    app.get_option(option)->group("");
  for (const char* option : {"--stop-at", "--profile"}) app.remove_option(app.get_option(option));
  app.add_option("--step", samples.step, "The step whose samples to show")
      ->type_name("STEP")
      ->required()
      ->transform(whole_number(1));
  app.add_flag("--json", samples.json, "Print one JSON object for each sample");
}

void describe(CLI::App& app, StatusArguments& status) {
  app.add_option("RUN", status.run, "The run's folder, which is its checkpoints_path")->required();
  app.add_flag("--json", status.json, "Print JSON");
}

void describe(CLI::App& app, ReportArguments& report) {
  app.add_option("RUN", report.runs, "The runs' folders, or their metrics.jsonl")->required();
  app.add_option("--out", report.out, "The page to write")->type_name("FILE.html")->required();
}

void describe(CLI::App& app, AverageArguments& average) {
  app.add_option("CKPT", average.checkpoints, kCheckpointHelp)->required();
  app.add_option("--out", average.out, "The checkpoint to write")->type_name("FILE.h5")->required();
}

void describe(CLI::App& app, InspectArguments& inspect) {
  app.add_option("CKPT", inspect.checkpoint, kCheckpointHelp)->required();
  app.add_flag("--json", inspect.json, "Print JSON");
}

void describe(CLI::App& app, VerifyArguments& verify) {
  app.add_option("CKPT", verify.checkpoint, kCheckpointHelp)->required();
}

void describe(CLI::App& app, DiffArguments& diff) {
  app.add_option("FIRST", diff.first, kCheckpointHelp)->required();
  app.add_option("SECOND", diff.second, "Another")->required();
}

void describe(CLI::App& app, ImportArguments& in) {
  app.add_option("FOLDER", in.folder, "A Hugging Face model or a nanotron checkpoint")->required();
  app.add_option("OUT", in.out, "The .h5 file to write")->required();
  app.add_flag("--weights-only", in.weights_only,
               "Leave out a nanotron run's optimizer state, step and data position");
}

void describe(CLI::App& app, ExportArguments& out) {
  app.add_option("CKPT", out.checkpoint, kCheckpointHelp)->required();
  app.add_option("FOLDER", out.folder, "The folder to write")->required();
  app.add_option("--dtype", out.dtype, "The type of the weights")
      ->transform(one_of({"float32", "bfloat16"}))
      ->capture_default_str();
}

void describe(CLI::App& app, TokenizeArguments& tokenize) {
  app.add_option("FILE", tokenize.files,
                 "Text, JSON or Parquet files, also gzip or zstd, or folders of them")
      ->required();
  app.add_option("--tokenizer", tokenize.tokenizer,
                 "A tokenizer.json, its folder, a cached hub name, or bytes")
      ->type_name("PATH")
      ->required();
  app.add_option("--out", tokenize.out, "The folder to write")->type_name("FOLDER")->required();
  app.add_option("--text-column", tokenize.text_column, "The key or column that holds the text")
      ->type_name("NAME")
      ->capture_default_str();
  app.add_option("--bos", tokenize.bos, "A token to put before each document")->type_name("TOKEN");
  app.add_option("--eos", tokenize.eos,
                 "A token to append to each document, in place of all that the tokenizer adds")
      ->type_name("TOKEN");
}

void describe(CLI::App& app, GenerateArguments& generate) {
  app.add_option("CKPT", generate.checkpoint, kCheckpointHelp)->required();
  app.add_option("--prompt", generate.prompt, "The text to continue")->required();
  app.add_option("--max-tokens", generate.max_tokens, "Stop after this many tokens")
      ->transform(whole_number(0, 1'000'000))
      ->capture_default_str();
  app.add_option("--temperature", generate.temperature, "0 always takes the likeliest token")
      ->check(number([](double value) { return value >= 0 && value <= 1e6; }, "from 0 to 1000000"))
      ->capture_default_str();
  app.add_option("--top-p", generate.top_p,
                 "Sample from the likeliest tokens that hold this much probability")
      ->check(number([](double value) { return value > 0 && value <= 1; }, "above 0 and up to 1"))
      ->capture_default_str();
  app.add_option("--seed", generate.seed, "For sampling")
      ->transform(whole_number(0))
      ->capture_default_str();
  app.add_option("--tokenizer", generate.tokenizer, "Default: the checkpoint's")->type_name("PATH");
}

void describe(CLI::App& app, SelftestArguments& selftest) {
  describe_device(app, selftest.device);
  app.add_option("--folder", selftest.folder, "Where to try a checkpoint")
      ->type_name("PATH")
      ->capture_default_str();
  // A flag bound to an integer would have its default, 0, checked too by newer versions of CLI11.
  const auto divide = [&](std::int64_t by) { selftest.full_size_divisor = static_cast<int>(by); };
  app.add_flag_function("--full-size{1}", divide,
                        "Add products and attention at a real job's sizes; =N divides those by N")
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw)
      ->check(CLI::Range(1, 64));
}

/// Adds a subcommand that, if it is the one given, becomes `chosen`.
template <typename Arguments>
CLI::App* add_command(CLI::App& app, Command& chosen, const char* name,
                      ExitStatus (*run)(const Arguments&, Session&), const char* purpose) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand(name, purpose);
  describe(*command, *arguments);
  for (CLI::Option* option : command->get_options()) {
    if (option->get_expected_min() > 0 && !option->check_lname("prompt"))
      option->check(not_empty());
  }
  command->callback([&chosen, arguments, run] {
    chosen = [arguments, run](Session& session) { return run(*arguments, session); };
  });
  return command;
}

Command printing(std::string text) {
  while (text.ends_with('\n')) text.pop_back();
  return [text = std::move(text)](Session& session) {
    say_lines(session.console, text);
    return ExitStatus::done;
  };
}

/// A result that was lost, as to a full disk, is a failure. A lost line of a training log is not.
Command needing_output(Command command) {
  return [command = std::move(command)](Session& session) {
    const ExitStatus status = command(session);
    if (std::ferror(stdout) != 0) throw RunError("cannot write to standard output");
    return status;
  };
}

Command refusing(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<CLI::App*> given = app.get_subcommands();
  const std::vector<std::string> extra = app.remaining();
  const std::string cause =
      given.empty() && !extra.empty() ? "there is no subcommand " + extra.front() : error.what();
  const std::string message = fmt::format("{}. See `anygrid {}--help`.", cause,
                                          given.empty() ? "" : given.front()->get_name() + " ");
  return [message](Session&) -> ExitStatus { throw SharedError(ExitStatus::bad_input, message); };
}

}  // namespace

Command parse_arguments(int count, const char* const* words) {
  CLI::App app(
      "Trains Llama models and mixtures of experts on any tensor x context x data x pipeline grid, "
      "and restarts on any other.",
      "anygrid");
  app.set_version_flag("--version", fmt::format("anygrid {} (build {})", kVersion, build_id()));
  app.require_subcommand(1);
  Command chosen;
  CLI::App* train = add_command(app, chosen, "train", run_train,
                                "Train, or continue the run in the config's checkpoint folder");
  train->footer(std::function<std::string()>(config_help));
  add_command(app, chosen, "plan", run_plan,
              "Size a job without running it, and list its problems");
  CLI::App* eval = add_command(app, chosen, "eval", run_eval, "Print the validation loss as JSON");
  eval->remove_option(eval->get_option("--profile"));
  eval->get_option("--stop-at")->group("");  // Hidden: it does nothing, but scripts may pass it.
  add_command(app, chosen, "replay", run_replay,
              "Take a run's steps again, on any grid, and compare them with its records");
  add_command(app, chosen, "samples", run_samples, "Show the samples of one step");
  add_command(app, chosen, "status", run_status, "Show whether a run is going, and how far it is");
  add_command(app, chosen, "report", run_report, "Draw the curves of some runs on one HTML page");
  add_command(app, chosen, "inspect", run_inspect,
              "Show a checkpoint's step, grid, config, digest and datasets");
  add_command(app, chosen, "verify", run_verify,
              "Check every value of a checkpoint against its checksums");
  add_command(app, chosen, "diff", run_diff, "Name the datasets in which two checkpoints differ");
  add_command(app, chosen, "average", run_average, "Write the mean of some checkpoints' weights");
  add_command(app, chosen, "import", run_import,
              "Turn a Hugging Face model or a nanotron run into a checkpoint");
  add_command(app, chosen, "export", run_export,
              "Write a checkpoint's model as a Hugging Face folder");
  add_command(app, chosen, "tokenize", run_tokenize, "Turn text into a folder of token files");
  add_command(app, chosen, "generate", run_generate, "Continue a prompt, on the CPU");
  add_command(app, chosen, "selftest", run_selftest,
              "Check this machine's operations, collectives and file system");
  app.footer(
      "Example:\n  mpirun -n 2 anygrid train input/tiny.yaml --tp 2\n\n"
      "Exit status: 0 done, or stopped as asked; 1 failure, damage or a difference; 2 bad input;\n"
      "75 saved on a signal or the time limit, and wants to be started again.");
  try {
    app.parse(count, words);
  } catch (const CLI::CallForHelp&) {
    return printing(app.help());
  } catch (const CLI::CallForVersion& version) {
    return printing(version.what());
  } catch (const CLI::ParseError& error) {
    return refusing(app, error);
  }
  if (!train->parsed()) return needing_output(std::move(chosen));
  catch_stop_signals();  // Already now, as starting MPI can take minutes.
  return chosen;
}

}  // namespace anygrid
