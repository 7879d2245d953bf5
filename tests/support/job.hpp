#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "support/scratch.hpp"

/// Drives the built program, which $ANYGRID names, as a user would.
namespace anygrid::test {

using Words = std::vector<std::string>;

struct Outcome {
  int status = 0;  ///< 128 + the signal, if one ended it.
  std::string out;
  std::string err;
  double peak_bytes = 0;  ///< Resident in the process, or in its largest child.
};

/// A child process with its output in files. It is terminated if it is still running at the end.
class Process {
 public:
  explicit Process(const Words& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t id() const { return id_; }
  bool running();

  /// What it has printed so far.
  std::string output() const { return read_file(scratch_ / "out"); }

  /// Of a launcher: its ranks.
  std::vector<pid_t> children() const;

  /// Throws if it takes longer.
  Outcome wait(double seconds = 180);

 private:
  Scratch scratch_;
  pid_t id_ = 0;
  int status_ = -1;
  double peak_bytes_ = 0;
};

/// The program with these arguments, under mpirun if there are several ranks.
Words launch(const Words& arguments, int ranks = 1, int threads = 1);

/// Runs it, and throws with its output unless it exits with `status`.
Outcome run(const Words& arguments, int status = 0, int ranks = 1);

struct Shape {
  int tp = 1;
  int dp = 1;
  int pp = 1;
  int zero = 0;
  int threads = 1;
  int cp = 1;
  int ep = 1;
};

/// One row of metrics.jsonl. The numbers of a map are under "val_losses/NAME".
using Metrics = std::map<std::string, double>;

/// A config and its own output folder. The model is small, and nothing in it divides evenly: 3
/// layers, hidden 32, 8 heads (4 KV), 261 tokens, tied. It trains for 6 steps on 7 samples of a
/// generated text, in float32, and saves every 3.
class Job {
 public:
  explicit Job(const Words& overrides = {});

  /// Adds "key.path=YAML"; "m." stands for "model.model_config.".
  Job& set(const std::string& override_text);

  /// `subcommand`, the config and the overrides.
  Words arguments(const std::string& subcommand) const;

  /// The whole launch of `train` on the CPU, unless `flags` has a --device.
  Words command(Shape shape, const Words& flags = {}) const;

  /// Throws with the output unless it exits with `status`.
  Outcome train(Shape shape = {}, const Words& flags = {}, int status = 0) const;

  const Scratch& scratch() const { return scratch_; }
  std::string text_file() const { return scratch_ / "text.txt"; }
  std::string folder() const { return scratch_ / "out"; }
  std::string checkpoint(long step) const;
  std::vector<long> saved_steps() const;
  std::vector<Metrics> metrics() const;

  /// Step, loss, gradient norm and rate of every row, one after another.
  std::vector<double> curve() const;

  /// Throws if the launcher ends, or a minute passes, before the log has that many rows.
  void wait_for_step(long step, Process& launcher) const;

 private:
  Scratch scratch_;
  Words overrides_;
};

/// Fails the test for each part that the output lacks.
void check_says(const std::string& output, const Words& parts);

/// Whether `anygrid diff` finds two checkpoints equal.
bool same_bits(const std::string& first, const std::string& second);

/// The largest relative difference between two curves; infinite if their lengths differ.
double distance(const std::vector<double>& first, const std::vector<double>& second);

}  // namespace anygrid::test
