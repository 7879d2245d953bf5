#include "support/job.hpp"

#include <boost/test/unit_test.hpp>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <sstream>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/core/random.hpp"
#include "anygrid/core/stopwatch.hpp"
#include "anygrid/core/text.hpp"
#include "core/json.hpp"

namespace anygrid::test {
namespace {

constexpr const char* kJobConfig = R"(
checkpoints: {{checkpoints_path: {}, checkpoint_interval: 3}}
model:
  dtype: float32
  init_method: {{std: 0.1}}
  model_config: {{hidden_size: 32, intermediate_size: 50, num_hidden_layers: 3,
                 num_attention_heads: 8, num_key_value_heads: 4, vocab_size: 261,
                 tie_word_embeddings: true}}
parallelism: {{pp_engine: 1f1b}}
tokens: {{sequence_length: 16, train_steps: 6, micro_batch_size: 2, global_batch_size: 7}}
tokenizer: {{tokenizer_name_or_path: bytes}}
data: {{dataset: {{hf_dataset_or_datasets: {}}}}}
optimizer:
  weight_decay: 0.1
  clip_grad: 0.4
  adam_eps: 1.0e-6
  learning_rate_scheduler: {{learning_rate: 0.005, lr_warmup_steps: 2, lr_warmup_style: linear,
                            lr_decay_style: cosine, lr_decay_steps: 3, min_decay_lr: 0.001}}
)";

std::string generated_text() {
  const Words words = {"grid ", "rank ", "stage ", "saves ", "loads ", "the ", "a ", "step.\n"};
  const RandomSequence random(1, "text");
  std::string text;
  for (Index word = 0; word < 4000; ++word) text += words[random.bits(word) % words.size()];
  return text;
}

/// This process's environment, without what MPI_Init has added: mpirun fails if it sees that.
std::vector<char*> child_environment() {
  const std::string at_start = '\0' + read_file("/proc/self/environ");
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const bool is_of_mpi =
        text.starts_with("OMPI_") || text.starts_with("ORTE_") || text.starts_with("PMIX_");
    if (!is_of_mpi || at_start.find('\0' + text + '\0') != std::string::npos)
      kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

Outcome expect_status(const Words& command, int status) {
  Outcome outcome = Process(command).wait();
  if (outcome.status == status) return outcome;
  throw std::runtime_error(fmt::format("exit {}, not {}: {}\n{}{}", outcome.status, status,
                                       join(command, " "), outcome.out, outcome.err));
}

}  // namespace

Process::Process(const Words& command) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, (scratch_ / "out").c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, (scratch_ / "err").c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  const int failure =
      posix_spawnp(&id_, words[0], &files, nullptr, words.data(), child_environment().data());
  posix_spawn_file_actions_destroy(&files);
  if (failure != 0) throw std::runtime_error("cannot start " + command[0]);
}

Process::~Process() {
  if (!running()) return;
  kill(id_, SIGTERM);  // A launcher then ends its ranks.
  for (const Stopwatch patience; running() && patience.seconds() < 5;) usleep(5000);
  if (!running()) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

bool Process::running() {
  int status = 0;
  rusage usage{};
  if (status_ < 0 && wait4(id_, &status, WNOHANG, &usage) == id_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    peak_bytes_ = 1024.0 * static_cast<double>(usage.ru_maxrss);
  }
  return status_ < 0;
}

std::vector<pid_t> Process::children() const {
  std::string parent = std::to_string(id_);
  // MPICH's launcher puts a process between itself and the ranks.
  const std::string proxy = Process({"pgrep", "-P", parent, "hydra"}).wait().out;
  if (!proxy.empty()) parent = std::to_string(std::stol(proxy));
  std::istringstream found(Process({"pgrep", "-P", parent}).wait().out);
  std::vector<pid_t> ids;
  for (pid_t child = 0; found >> child;) ids.push_back(child);
  return ids;
}

Outcome Process::wait(double seconds) {
  for (const Stopwatch patience; running() && patience.seconds() < seconds;) usleep(3000);
  Outcome outcome{status_, read_file(scratch_ / "out"), read_file(scratch_ / "err"), peak_bytes_};
  if (status_ < 0)
    throw std::runtime_error(
        fmt::format("still running after {} s:\n{}{}", seconds, outcome.out, outcome.err));
  return outcome;
}

Words launch(const Words& arguments, int ranks, int threads) {
  const char* program = std::getenv("ANYGRID");
  Words command = {"env", fmt::format("OMP_NUM_THREADS={}", threads)};
  if (ranks > 1) command.insert(command.end(), {"mpirun", "-n", std::to_string(ranks)});
  command.emplace_back(program != nullptr ? program : "build/anygrid");
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

Outcome run(const Words& arguments, int status, int ranks) {
  return expect_status(launch(arguments, ranks), status);
}

Job::Job(const Words& overrides) {
  scratch_.write("text.txt", generated_text());
  scratch_.write("config.yaml",
                 fmt::format(kJobConfig, json_quote(folder()), json_quote(text_file())));
  for (const std::string& text : overrides) set(text);
}

Job& Job::set(const std::string& override_text) {
  overrides_.push_back(override_text.starts_with("m.")
                           ? "model.model_config." + override_text.substr(2)
                           : override_text);
  return *this;
}

Words Job::arguments(const std::string& subcommand) const {
  Words words = {subcommand, scratch_ / "config.yaml"};
  for (const std::string& text : overrides_) words.insert(words.end(), {"--set", text});
  return words;
}

Words Job::command(Shape shape, const Words& flags) const {
  Words words = arguments("train");
  words.insert(words.end(), {fmt::format("--tp={}", shape.tp), fmt::format("--pp={}", shape.pp),
                             fmt::format("--zero={}", shape.zero)});
  if (shape.cp > 1) words.push_back(fmt::format("--cp={}", shape.cp));
  if (shape.ep > 1) words.push_back(fmt::format("--ep={}", shape.ep));
  if (!contains(join(flags, " "), "--device")) words.emplace_back("--device=cpu");
  words.insert(words.end(), flags.begin(), flags.end());
  return launch(words, shape.tp * shape.cp * shape.dp * shape.pp, shape.threads);
}

Outcome Job::train(Shape shape, const Words& flags, int status) const {
  return expect_status(command(shape, flags), status);
}

std::string Job::checkpoint(long step) const {
  return checkpoint_path(folder(), step);
}

std::vector<long> Job::saved_steps() const {
  std::vector<long> steps;
  for (const ListedCheckpoint& listed : list_checkpoints(folder()))
    steps.insert(steps.begin(), listed.step);
  return steps;
}

std::vector<Metrics> Job::metrics() const {
  std::istringstream file(read_file(folder() + "/metrics.jsonl"));
  std::vector<Metrics> rows;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    Metrics& row = rows.emplace_back();
    const Json fields = Json::parse(line);
    for (const auto& [name, value] : fields.items()) {
      if (value.is_number()) row[name] = value;
      if (!value.is_object()) continue;
      for (const auto& [key, number] : value.items()) row[name + "/" + key] = number;
    }
  }
  return rows;
}

std::vector<double> Job::curve() const {
  std::vector<double> values;
  for (const Metrics& row : metrics())
    values.insert(values.end(),
                  {row.at("step"), row.at("loss"), row.at("grad_norm"), row.at("lr")});
  return values;
}

void Job::wait_for_step(long step, Process& launcher) const {
  for (const Stopwatch patience; std::ssize(metrics()) < step; usleep(10000)) {
    if (!launcher.running())
      throw std::runtime_error("the job ended early: " + launcher.wait().err);
    if (patience.seconds() > 60)
      throw std::runtime_error(fmt::format("no step {} after a minute", step));
  }
}

void check_says(const std::string& output, const Words& parts) {
  for (const std::string& part : parts)
    BOOST_TEST(contains(output, part), part << " is not in: " << output);
}

bool same_bits(const std::string& first, const std::string& second) {
  return Process(launch({"diff", first, second})).wait().status == 0;
}

double distance(const std::vector<double>& first, const std::vector<double>& second) {
  if (first.empty() || first.size() != second.size()) return HUGE_VAL;
  double largest = 0;
  for (std::size_t at = 0; at < first.size(); ++at) {
    if (first[at] != second[at])
      largest = std::max(largest, std::abs(first[at] - second[at]) / std::abs(second[at]));
  }
  return largest;
}

}  // namespace anygrid::test
