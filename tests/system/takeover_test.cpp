#include <boost/test/unit_test.hpp>

#include <filesystem>

#include "anygrid/core/random.hpp"
#include "interop/torch/torch_file.hpp"
#include "nanotron_writer.hpp"
#include "support/job.hpp"

using namespace anygrid;
using namespace anygrid::test;

namespace {

/// A blend of two folders of token files, which all runs here read.
std::string takeover_dataset() {
  static const Scratch folders;
  for (const std::string name : {"a", "b"}) {
    std::string tokens;
    for (Index i = 0; i < 1000; ++i)
      tokens += torch::little_endian(static_cast<Index>(RandomSequence(1, name).bits(i) % 261), 2);
    folders.write(name + "/000.ds", tokens);
  }
  const Json keys = {{"dataset_folder", {folders / "a", folders / "b"}},
                     {"token_size_in_bytes", 2}};
  return "data.dataset=" + keys.dump();
}

struct TakenJob : Job {
  explicit TakenJob(const std::string& source = "", const Words& more = {})
      : Job({takeover_dataset(), "tokens.global_batch_size=6",
             "checkpoints.save_initial_state=true"}) {
    if (!source.empty()) set("checkpoints.resume_checkpoint_path=" + source);
    for (const std::string& assignment : more) set(assignment);
  }
};

/// What nanotron would have done: it reads token files in order.
const Job& original_run(bool is_tied = true) {
  static std::map<bool, TakenJob> runs;
  const Words keys = {"data.dataset.shuffle=false",
                      fmt::format("m.tie_word_embeddings={}", is_tied)};
  const auto [run, is_new] = runs.try_emplace(is_tied, "", keys);
  if (is_new) run->second.train();
  return run->second;
}

std::vector<float> values_in(const std::string& checkpoint, Slot slot, const std::string& name) {
  const CheckpointReader reader(checkpoint);
  std::vector<float> values(reader.find(slot, name)->size());
  reader.read(*reader.find(slot, name), 0, values);
  return values;
}

/// The progress and every tensor, but not the data's position, which a takeover words differently.
bool has_same_state(const std::string& first, const std::string& second) {
  return CheckpointReader(first).header().digest == CheckpointReader(second).header().digest;
}

const std::string kEmbeddingName = "model.embed_tokens.weight";

}  // namespace

BOOST_AUTO_TEST_SUITE(takeover)

BOOST_AUTO_TEST_CASE(zero_1_files_load_on_another_grid_with_the_batch) {
  const NanotronWriter saved(original_run().checkpoint(3),
                             {.pp = 2, .zero_dp = 3, .interleaved = true});
  const TakenJob job(saved.path(), {"tokens.global_batch_size=null"});
  check_says(job.train({.tp = 2, .dp = 2, .zero = 3}).out, {"step 3 of", "6 samples"});
  BOOST_TEST(has_same_state(job.checkpoint(3), original_run().checkpoint(3)));
  const std::vector<double> whole = original_run().curve();
  BOOST_TEST(distance(job.curve(), {whole.begin() + std::ssize(whole) / 2, whole.end()}) < 1e-4);
}

BOOST_AUTO_TEST_CASE(stacked_experts_load_with_their_moments) {
  const Json experts = {{"num_experts", 5},
                        {"moe_intermediate_size", 12},
                        {"layers", {0, 2}},
                        {"enable_shared_expert", true},
                        {"shared_expert_intermediate_size", 10}};
  const Words keys = {"m.moe_config=" + experts.dump(), "tokens.train_steps=4"};
  TakenJob original("", keys);
  original.set("data.dataset.shuffle=false").train();
  const NanotronWriter saved(original.checkpoint(3),
                             {.zero_dp = 3, .keys = {{"moe_config", experts}}});
  const TakenJob job(saved.path(), keys);
  check_says(job.train({.tp = 2, .dp = 2, .zero = 1, .ep = 2}).out, {"nanotron reads this key"});
  BOOST_TEST(has_same_state(job.checkpoint(3), original.checkpoint(3)));
}

BOOST_AUTO_TEST_CASE(a_requeued_job_keeps_the_model_that_was_really_trained) {
  const Job& original = original_run(false);
  const Json said = {{"tie_word_embeddings", true},
                     {"attention_bias", true},
                     {"rope_scaling", {{"type", "dynamic"}, {"factor", 4.0}}}};
  std::optional<NanotronWriter> saved(
      std::in_place, original.checkpoint(3),
      NanotronWay{.has_masters = false, .ending = ".pt", .keys = said});
  const Words keys = {"m.attention_bias=True", "m.rope_scaling={factor: 4, type: dynamic}"};
  const std::string imported = original.scratch() / "imported.h5";
  run({"import", saved->path(), imported});
  TakenJob job(*saved / "", keys);
  check_says(job.train({}, {"--stop-at=4"}).out,
             {R"(tie_word_embeddings: "true" is dropped)", "dynamic} is dropped"});
  saved.reset();
  job.train();
  BOOST_TEST(has_same_state(job.checkpoint(6), original.checkpoint(6)));
  check_says(job.set("m.rope_scaling.type=linear").train({}, {}, 2).err, {"rope_scaling"});

  // The file has the padded vocabulary.
  const TakenJob from_file(imported, keys);
  from_file.train();
  BOOST_TEST(has_same_state(from_file.checkpoint(6), original.checkpoint(6)));
}

BOOST_AUTO_TEST_CASE(the_config_decides_whether_padding_is_kept) {
  const NanotronWriter saved(original_run().checkpoint(3), {.has_bfloat_moments = true});
  const TakenJob padded(saved.path(), {"m.vocab_size=262"});
  padded.train({.pp = 2}, {"--stop-at=4"});
  std::vector<float> expected =
      values_in(original_run().checkpoint(3), Slot::exp_avg, kEmbeddingName);
  for (float& value : expected) value = from_bfloat16(to_bfloat16(value));
  expected.resize(expected.size() + 32, 9);
  BOOST_TEST(values_in(padded.checkpoint(3), Slot::exp_avg, kEmbeddingName) == expected);
  check_says(TakenJob(saved.path(), {"m.vocab_size=260"}).train({}, {}, 2).err, {"vocab_size"});
}

BOOST_AUTO_TEST_CASE(parts_of_the_state_can_be_left_behind) {
  const NanotronWriter saved(original_run().checkpoint(3), {.decay = 0});
  const auto progress = [](const std::string& file) {
    return CheckpointReader(file).header().progress;
  };
  const TakenJob new_schedule(saved.path(), {"checkpoints.load_lr_scheduler=false"});
  check_says(new_schedule.train({}, {"--stop-at=1"}).err, {"no weight decay", "token_embedding"});
  BOOST_TEST((progress(new_schedule.checkpoint(0)) == Progress{0, 0, 3}));

  const std::string weights = new_schedule.scratch() / "weights.h5";
  run({"import", saved.path(), weights, "--weights-only"});
  BOOST_TEST(!CheckpointReader(weights).header().has_optimizer);

  std::filesystem::remove_all(saved / "optimizer");
  saved.write("lr_scheduler/lr_scheduler.pt",
              torch::Archive().file(torch::dict(torch::text("last_epoch") + torch::integer(5))));
  const TakenJob new_moments(saved.path(), {"checkpoints.load_optimizer=false"});
  check_says(new_moments.train({}, {"--stop-at=4"}).err, {"schedule stood at step 5"});
  BOOST_TEST((progress(new_moments.checkpoint(3)) == Progress{3, 18, 0}));

  TakenJob evaluation("", {"model.init_method={path: " + saved.path() + "}"});
  evaluation.set("validation." + takeover_dataset().substr(5));
  Words eval = evaluation.arguments("eval");
  eval.emplace_back("--device=cpu");
  check_says(run(eval).out, {"\"step\": 3"});
}

BOOST_AUTO_TEST_CASE(a_bad_shard_is_named_before_any_step) {
  const NanotronWriter saved(original_run().checkpoint(3), {.zero_dp = 3});
  const std::string name = "optimizer/optimizer_pp-0-of-1_dp-2-of-3_tp-1-of-2_exp-0-of-1.pt";
  const std::string sound = read_file(saved / name);
  TakenJob job(saved.path());
  const std::string runs = job.scratch() / "runs";
  job.set("checkpoints.checkpoints_path=" + runs + "/new");
  Words plan = job.arguments("plan");
  plan.emplace_back("--ranks=1");

  std::filesystem::remove(saved / name);
  check_says(job.train({}, {}, 2).err, {name + " is missing", "load_optimizer"});
  saved.write(name, sound.substr(0, sound.size() - 100));
  check_says(job.train({.dp = 3}, {}, 2).err, {name, "cut short"});
  check_says(run(plan, 2).err, {name, "cut short"});
  anygrid::interop::TorchFile file(saved.write(name, sound));
  std::string flipped = sound;
  flipped[file.locate_all(file.root()["gradient_accumulator"]).begin()->second.offset] ^= 1;
  saved.write(name, flipped);
  check_says(job.train({.dp = 3}, {}, 2).err, {name, "checksum"});

  const NanotronWriter later(original_run().checkpoint(6), {.zero_dp = 3});
  saved.write(name, read_file(later / name));
  check_says(job.train({}, {}, 2).err, {name, "6 updates"});
  saved.write(name, sound);
  const std::string norm = "model/model/final_layer_norm/pp_block/model_weight.safetensors";
  saved.write(norm, read_file(later / norm));
  check_says(job.train({}, {}, 2).err, {"final_layer_norm", "master weights"});
  BOOST_TEST(!std::filesystem::exists(runs));
}

BOOST_AUTO_TEST_CASE(nanotrons_folder_is_never_written_to) {
  const NanotronWriter saved(original_run().checkpoint(3), {});
  const auto written = std::filesystem::last_write_time(saved.path());
  const TakenJob job(saved.path(), {"checkpoints.checkpoints_path=" + saved.path()});
  check_says(job.train({}, {}, 2).err, {"--resume " + saved.path(), "checkpoints_path=NEW"});
  BOOST_TEST((std::filesystem::last_write_time(saved.path()) == written));
  std::filesystem::remove(saved.path() + "/latest.txt");
  check_says(TakenJob(saved.path()).train({}, {}, 2).err, {"latest.txt", saved.path() + "/3"});
}

BOOST_AUTO_TEST_CASE(another_or_a_missing_tokenizer_is_not_passed_over) {
  TakenJob job;
  const auto name = [&](const std::string& folder, const std::string& prefix, int size) -> Job& {
    Json vocabulary;
    for (int id = 0; id < size; ++id) vocabulary[prefix + std::to_string(id)] = id;
    const Json model = {{"type", "WordLevel"}, {"vocab", vocabulary}};
    if (size > 0) job.scratch().write(folder + "/tokenizer.json", Json{{"model", model}}.dump());
    return job.set("tokenizer.tokenizer_name_or_path=" + job.scratch() / folder);
  };
  name("first", "a", 261).train({}, {"--stop-at=1"});
  BOOST_TEST(!contains(name("moved", "a", 261).train({}, {"--stop-at=2"}).err, "tokenizer"));
  check_says(name("moved", "b", 261).train({}, {"--stop-at=3"}).err, {"has changed"});
  check_says(name("large", "b", 300).train({}, {}, 2).err, {"300 tokens", "261"});
  check_says(name("other", "b", 261).train({}, {"--stop-at=4"}).err, {"other tokens"});
  const std::string warned = name("mistyped", "", 0).train().err;
  check_says(warned, {"mistyped", "carry no tokenizer"});
  BOOST_TEST(std::ranges::count(warned, '\n') == 1);
}

BOOST_AUTO_TEST_SUITE_END()
