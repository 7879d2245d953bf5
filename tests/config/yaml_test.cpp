#include <dirent.h>

#include <cstdlib>
#include <fstream>

#include "parsing.hpp"
#include "support/mutation.hpp"

using namespace anygrid;
using namespace anygrid::test;

namespace {

const std::string kAwkward = "a: \"b\" #c\\ \n\t'\x7f\xc2\x85\xc2\xa0\xe2\x80\xa8 \xe6\x97\xa5 *&";

/// Differs from the defaults in every member.
const std::string kFullConfig = R"(general:
  {seed: 18446744073709551615, time_limit_seconds: 60, kill_switch_path: stop, stall_timeout_seconds: 5}
logging: {iteration_step_info_interval: 3}
checkpoints:
  checkpoints_path: out
  resume_checkpoint_path: earlier
  checkpoint_interval: 7
  save_initial_state: true
  load_optimizer: false
  load_lr_scheduler: false
  keep_last: 2
  keep_every: 14
  async_save: false
  mpi_hints: {striping_factor: 16, "no": "a b"}
parallelism: {tp: 2, dp: 3, pp: 2, pp_virtual_stages: 2, pp_engine: afab, tp_mode: REDUCE_SCATTER,
              recompute_granularity: selective, exact: true, exact_max_tp: 4}
model:
  dtype: float32
  init_method: {std: 0.1, scaling_method: NONE}
  model_config:
    model_type: qwen3
    hidden_size: 64
    intermediate_size: 96
    num_hidden_layers: 4
    num_attention_heads: 8
    num_key_value_heads: 4
    head_dim: 10
    vocab_size: 300
    tie_word_embeddings: true
    attention_bias: true
    mlp_bias: true
    rms_norm_eps: 1e-8
    rope_theta: 1e22
    rope_scaling: {rope_type: yarn, factor: 4, beta_fast: 16, original_max_position_embeddings: 8}
    no_rope_layer: 3
    sliding_window_size: [0, 4, 4, 9]
    pad_token_id: 0
    bos_token_id: null
    eos_token_id: [5, 6]
    z_loss_enabled: true
    _use_doc_masking: true
tokenizer: {tokenizer_name_or_path: "null"}
tokens: {sequence_length: 16, train_steps: 100, micro_batch_size: 2, val_check_interval: 5,
         limit_val_batches: 2, batch_accumulation_per_replica: 3}
optimizer:
  optimizer_factory: {adam_beta1: 0.8, adam_beta2: 0.7, adam_eps: 1e-7}
  weight_decay: 0.30000000000000004
  weight_decay_exclude_named_params: ['.*\.bias']
  clip_grad: 2
  zero_stage: 3
  learning_rate_scheduler: {learning_rate: 1e-3, min_decay_lr: 0, lr_warmup_steps: 3,
    lr_warmup_style: constant, lr_decay_style: 1-sqrt, lr_decay_starting_step: 50}
data_stages:
- name: "1.0"
  data:
    seed: 1
    dataset: &held {hf_dataset_or_datasets: {a.b.txt: 0.5, "true": 1}, text_column_name: body}
- start_training_step: 20
  data:
    dataset: {dataset_folder: [a, b], dataset_weights: [1, 2], dataset_max_tokens: [100, null],
              token_size_in_bytes: 4, shuffle: false}
- {start_training_step: 30, data: {dataset: null}}
validation: {dataset: *held}
)";

/// With a byte-order mark, as Windows saves it. `more` follows the ASCII text.
std::string utf16(const std::string& ascii, bool big_endian, const std::u16string& more = u"") {
  std::string bytes;
  for (const char16_t unit : u'\ufeff' + std::u16string(ascii.begin(), ascii.end()) + more) {
    for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8})
      bytes += static_cast<char>(unit >> shift);
  }
  return bytes;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(yaml)

BOOST_AUTO_TEST_CASE(files_as_people_save_them_give_the_same_run) {
  const std::string clean = kSmallConfig +
                            "parallelism: {exact: true, tp_mode: REDUCE_SCATTER}\n"
                            "optimizer: {weight_decay: 0.001}\n";
  const std::vector<std::string> variants = {
      "\xef\xbb\xbf" + clean,
      utf16(replaced(clean, "\n", "\r\n"), false),
      utf16(replaced(clean, "\n", "\r"), true),
      replaced(clean, "\n", "\r\n"),
      replaced(clean, "\n", "\r"),
      replaced(clean, "\n", " \t\n\n"),
      replaced(clean, "\n", " # \xe6\x97\xa5\xe6\x9c\xac\n"),
      "---\n" + clean + "...\n",
      clean + "---\n",
      clean.substr(0, clean.size() - 1),
      replaced(clean, "1000", "1_000"),
      replaced(clean, "1000", "1e3"),
      replaced(clean, "1000", "\"1000\""),
      replaced(clean, "1000", "+1000.0"),
      replaced(clean, "0.001", "1E-3"),
      replaced(clean, "0.001", ".001"),
      replaced(clean, "true", "True"),
      replaced(clean, "true", "yes"),
      replaced(clean, "REDUCE_SCATTER", "Reduce_scatter"),
      "x-base: &base {sequence_length: 16, train_steps: 1}\nx-more: &more {sequence_length: 2}\n" +
          replaced(clean, "sequence_length: 16", "<<: [*base, *more]"),
  };
  const std::string expected = to_yaml(Parse({}, clean).sound());
  for (const std::string& variant : variants) {
    BOOST_TEST(to_yaml(Parse({}, variant).sound()) == expected);
  }
}

BOOST_AUTO_TEST_CASE(utf16_is_read_and_checked_like_utf8) {
  for (const bool big_endian : {false, true}) {
    const auto ending = [&](const std::u16string& tail) {
      return Parse({}, utf16(kSmallConfig, big_endian, tail));
    };
    BOOST_TEST(
        ending(u"checkpoints: {checkpoints_path: a//\u65e5\U0001f600}").sound().checkpoints.path ==
        "a//\u65e5\U0001f600");
    check_problem(ending(u"general:\n  run: \"open\noptimizer: {weight_decay: 1}\n"),
                  {"never closed"});
    check_problem(ending(u"# \xd83d\n"), {"not valid UTF-16"});
    check_problem(Parse({}, utf16(kSmallConfig, big_endian) + "x"),
                  {"line 15", "save the config as UTF-8"});
  }
}

BOOST_AUTO_TEST_CASE(an_override_is_kept_or_refused) {
  const std::string key = "checkpoints.checkpoints_path=";
  for (const char* value : {"%run", "!new run", "&x", "&x y", "a #b", "#a", "two\nlines", "|",
                            "---", "null #2", "!!str a"})
    BOOST_TEST(Parse({key + value}).sound().checkpoints.path == value);
  for (const char* value : {"*x", "a: b", "[a]", "'a' #b", "'a\nb'", "'a"})
    check_problem(Parse({key + value}), {"--set", "checkpoints_path"});
  BOOST_TEST(Parse({key + "~"}).sound().checkpoints.path == Parse().sound().checkpoints.path);
}

BOOST_AUTO_TEST_CASE(paths_keep_spaces_and_expand_the_tilde) {
  const auto folder = [](const std::string& value) {
    return Parse({"checkpoints.checkpoints_path=" + value}).sound().checkpoints.path;
  };
  BOOST_TEST(folder("runs/my run #2") == "runs/my run #2");
  BOOST_TEST(folder("'a: b'") == "a: b");
  BOOST_TEST(folder("007") == "007");
  BOOST_TEST(folder("a/~b=c") == "a/~b=c");
  if (const char* home = std::getenv("HOME")) BOOST_TEST(folder("~/x") == home + std::string("/x"));
}

BOOST_AUTO_TEST_CASE(broken_files_are_named_with_their_line) {
  const auto broken = [](const std::string& tail) { return Parse({}, kSmallConfig + tail); };
  check_problem(broken("tokens: {}\n"), {"line 15", "duplicate key \"tokens\"", "line 8"});
  check_problem(broken("\n# caf\xe9\n"), {"line 16", "UTF-8"});
  check_problem(broken("general: [1\n"), {"not valid YAML"});
  check_problem(broken("general:\n\tseed: 1\n"), {"line 16", "tabs"});
  check_problem(broken("general:\n  seed:1\n  run: a\n"),
                {"line 17", "after \"  seed:1\"", "after each colon"});
  check_problem(broken("general:\n  seed:\u00a01\n  run: a\n"),
                {"line 17", R"(seed:\xa01)", "plain spaces"});
  check_problem(broken("general:\n\u00a0\u00a0seed: 1\n"), {"line 16", "no-break"});
  check_problem(broken("general: *nowhere\n"), {"line 15", "anchor"});
  check_problem(broken("general: &a [*a]\n"), {"line 15", "contains it"});
  check_problem(broken("general:\n  run: \"open\n  seed: 1\n"), {"never closed"});
  check_problem(broken("---\ngeneral: {}\n"), {"line 16", "one YAML document"});
  check_problem(Parse({}, "# nothing\n"), {"empty"});
  check_problem(Parse({}, "just some text"), {"key: value"});
  check_problem(Parse({"tokens.train_steps"}), {"key.path=value"});
  check_problem(Parse({"model.init_method.path="}), {"empty", "null"});
  check_problem(Parse({}, "```yaml\n" + kSmallConfig), {"line 1", "```yaml"});
  check_problem(Parse({"tokens.train_steps.x=1"}), {"no keys inside"});
  BOOST_TEST(contains(error_of([] { read_config_file("no/such.yaml"); }), "no/such.yaml"));
  BOOST_TEST(contains(error_of([] { read_config_file("/"); }), "directory"));
}

BOOST_AUTO_TEST_CASE(limits_stop_files_that_would_explode) {
  check_problem(Parse({}, "a: " + std::string(900, '[')), {"32 levels"});
  BOOST_TEST(contains(error_of([] { read_config_file("/dev/zero"); }), "limit of 1.00 MiB"));
  std::string doubling = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 12; ++i) {
    doubling += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}, *a{1}, *a{1}]\n", i, i - 1);
  }
  check_problem(Parse({}, doubling), {"200,000"});
  std::string stages =
      fmt::format("data_stages:\n- &one {{data: {{dataset: {{dataset_folder: {}}}}}}}\n",
                  std::string(110'000, 'x'));
  for (int i = 2; i <= 10; ++i)
    stages += fmt::format("- {{<<: *one, start_training_step: {}}}\n", i);
  check_problem(Parse({"data=null"}, kSmallConfig + stages), {"could not read this config back"});
}

BOOST_AUTO_TEST_CASE(the_stored_config_reads_back_the_same) {
  Config config = Parse({}, kFullConfig).sound();
  config.checkpoints.path = config.stages[1].name = config.stages[0].dataset.paths[0] = kAwkward;
  config.tokens.global_batch_size = 11;  // Kept from a checkpoint after an edit of dp.
  const Config stored = parse_saved_config(to_yaml(config));
  BOOST_TEST(to_yaml(stored) == to_yaml(config));
  BOOST_TEST(compare(config, stored).empty());
  BOOST_TEST(stored.checkpoints.path == kAwkward);
  BOOST_TEST(stored.stages[0].dataset.paths[0] == kAwkward);
  BOOST_TEST(stored.tokenizer == "null");
  BOOST_TEST(stored.general.seed == UINT64_MAX);
  BOOST_TEST(stored.optimizer.weight_decay == 0.1 + 0.2);
  BOOST_TEST((stored.tokens.global_batch_size == 11 && !stored.tokens.global_batch_given));
  BOOST_TEST((stored.model.rope_scaling == config.model.rope_scaling));
  BOOST_TEST(stored.validation->fractions == (std::vector<double>{0.5, 1}));
  BOOST_TEST(to_yaml(Parse({}, to_yaml(config)).sound()) == to_yaml(config));

  const Config imported = parse_saved_config(to_yaml(config.model, "its own"));
  BOOST_TEST(compare_mathematics(imported.model, config.model).empty());
  BOOST_TEST((imported.tokenizer == "its own" && imported.stages.empty()));
  BOOST_CHECK_THROW(parse_saved_config("model: 3"), RunError);
  check_mentions(Parse({"checkpoints.checkpoints_path=a\uffff"}).warnings, {"U+FFFD"});
}

BOOST_AUTO_TEST_CASE(keys_that_are_data_are_stored_as_text) {
  Config config = Parse().sound();
  for (const char* key : {"<<", "null", "True", "on", "1_0", "a: b", kAwkward.c_str()})
    config.checkpoints.mpi_hints[key] = key + std::string("~");
  const std::string stored = to_yaml(config);
  BOOST_TEST((parse_saved_config(stored).checkpoints.mpi_hints == config.checkpoints.mpi_hints));
  check_mentions({stored}, {"\"on\": ", "\"True\": ", "\"1_0\": ", "\\u007f", "\\u2028"});
}

BOOST_AUTO_TEST_CASE(changes_are_listed_by_key) {
  const Config before = Parse().sound();
  const Config after =
      Parse({"optimizer.clip_grad=1", "data.seed=3", "m.eos_token_id=9", "m.rope_theta=50"})
          .sound();
  std::vector<std::string> lines;
  for (const auto& [key, from, to] : compare(before, after)) {
    lines.push_back(fmt::format("{} {} {}", key, from, to));
  }
  BOOST_TEST(join(lines, "; ") ==
             "model.model_config.rope_theta 10000.0 50.0; model.model_config.eos_token_id [2] [9]; "
             "optimizer.clip_grad null 1.0; data_stages.0.data.seed 42 3");
  BOOST_TEST(compare_mathematics(before.model, after.model).size() == 1U);
}

BOOST_AUTO_TEST_CASE(mutated_configs_are_refused_or_can_be_stored) {
  const std::vector<std::string> words = {"0",  "-1", "1e400", "2147483647", "null", "[]",   "{}",
                                          "''", ": ", "\n- ",  "*held",      "&x ",  "<<: ", ","};
  int accepted = 0;
  for (Index number = 0; number < 400; ++number) {
    const Parse parse({}, mutant_of(kFullConfig, number, words));
    if (!parse.problems.empty()) continue;
    ++accepted;
    const std::string stored = to_yaml(parse.config);
    BOOST_TEST(to_yaml(parse_saved_config(stored)) == stored, "mutant " << number);
  }
  BOOST_TEST(accepted > 5);
}

BOOST_AUTO_TEST_CASE(every_example_is_sound) {
  const ModelLookup lookup = [](const std::string&) {
    ModelConfig model = Parse().sound().model;
    model.tokenizer = "its own";
    return model;
  };
  int examples = 0;
  DIR* folder = opendir("input");
  BOOST_TEST_REQUIRE(folder != nullptr, "run the tests from the project's folder");
  while (const dirent* entry = readdir(folder)) {
    if (!std::string_view(entry->d_name).ends_with(".yaml")) continue;
    const Parse parse({}, read_file(std::string("input/") + entry->d_name), lookup);
    BOOST_TEST(join(parse.problems, "\n") + join(parse.warnings, "\n") == "", entry->d_name);
    ++examples;
  }
  closedir(folder);
  BOOST_TEST(examples >= 6);
}

BOOST_AUTO_TEST_CASE(the_reference_page_is_current) {
  const std::string heading = "\n## Keys\n";
  const std::string page = read_file("docs/config.md");
  BOOST_TEST_REQUIRE(contains(page, heading));
  const std::string current = page.substr(0, page.find(heading)) + heading + config_reference();
  if (std::getenv("ANYGRID_UPDATE_DOCS") != nullptr) std::ofstream("docs/config.md") << current;
  BOOST_TEST((read_file("docs/config.md") == current),
             "to bring docs/config.md up to date: ANYGRID_UPDATE_DOCS=1 make test SUITES=config");
  BOOST_TEST(contains(config_help(), "global_batch_size"));
}

BOOST_AUTO_TEST_SUITE_END()
