#pragma once

#include <optional>
#include <string>
#include <vector>

#include "anygrid/core/console.hpp"
#include "anygrid/core/error.hpp"
#include "anygrid/core/stopwatch.hpp"

/// The subcommands. Each runs on every rank.
namespace anygrid {

class Communicator;

struct Session {
  const Communicator& world;
  Console& console;
  Stopwatch since_launch;
};

/// What the subcommands that read a config share.
struct JobArguments {
  std::string config;
  std::vector<std::string> overrides;  ///< key.path=YAML_VALUE
  std::optional<int> tp;
  std::optional<int> dp;
  std::optional<int> pp;
  std::optional<int> zero;
  std::string device = "auto";
  std::optional<Index> stop_at;
  std::string resume;
  std::optional<Range> profiled_steps;  ///< From the first to the one after the last.
  bool chooses_grid = false;            ///< --grid auto
  std::optional<int> cp = {};
  std::optional<int> ep = {};
};

struct PlanArguments {
  JobArguments job;
  int ranks = 1;
  std::optional<Index> memory_per_rank;
  bool json = false;
  std::optional<int> ranks_per_node = {};
};

struct ReplayArguments {
  JobArguments job;
  Index step = 1;
  std::optional<Index> from;
};

struct SamplesArguments {
  JobArguments job;
  Index step = 1;
  bool json = false;
};

struct StatusArguments {
  std::string run;
  bool json = false;
};

struct ReportArguments {
  std::vector<std::string> runs;
  std::string out;
};

struct AverageArguments {
  std::vector<std::string> checkpoints;
  std::string out;
};

struct InspectArguments {
  std::string checkpoint;
  bool json = false;
};

struct VerifyArguments {
  std::string checkpoint;
};

struct DiffArguments {
  std::string first;
  std::string second;
};

struct ImportArguments {
  std::string folder;
  std::string out;
  bool weights_only = false;
};

struct ExportArguments {
  std::string checkpoint;
  std::string folder;
  std::string dtype = "float32";
};

struct TokenizeArguments {
  std::vector<std::string> files;
  std::string tokenizer;
  std::string out;
  std::string text_column = "text";
  std::optional<std::string> eos;
  std::optional<std::string> bos;
};

struct GenerateArguments {
  std::string checkpoint;
  std::string prompt;
  Index max_tokens = 100;
  double temperature = 0.8;
  double top_p = 1;
  Index seed = 0;
  std::string tokenizer;
};

struct SelftestArguments {
  std::string device = "auto";
  std::string folder = ".";
  int full_size_divisor = 0;  ///< 0 without --full-size.
};

ExitStatus run_train(const JobArguments& arguments, Session& session);
ExitStatus run_eval(const JobArguments& arguments, Session& session);
ExitStatus run_replay(const ReplayArguments& arguments, Session& session);
ExitStatus run_plan(const PlanArguments& arguments, Session& session);
ExitStatus run_samples(const SamplesArguments& arguments, Session& session);
ExitStatus run_status(const StatusArguments& arguments, Session& session);
ExitStatus run_report(const ReportArguments& arguments, Session& session);
ExitStatus run_average(const AverageArguments& arguments, Session& session);
ExitStatus run_inspect(const InspectArguments& arguments, Session& session);
ExitStatus run_verify(const VerifyArguments& arguments, Session& session);
ExitStatus run_diff(const DiffArguments& arguments, Session& session);
ExitStatus run_import(const ImportArguments& arguments, Session& session);
ExitStatus run_export(const ExportArguments& arguments, Session& session);
ExitStatus run_tokenize(const TokenizeArguments& arguments, Session& session);
ExitStatus run_generate(const GenerateArguments& arguments, Session& session);
ExitStatus run_selftest(const SelftestArguments& arguments, Session& session);

}  // namespace anygrid
