#include "parsing.hpp"

using namespace anygrid;
using namespace anygrid::test;

BOOST_AUTO_TEST_SUITE(keys)

BOOST_AUTO_TEST_CASE(defaults_follow_from_what_is_given) {
  const Config config = Parse({"parallelism.dp=3", "tokens.batch_accumulation_per_replica=5",
                               kRate + "lr_warmup_steps=10", kRate + "learning_rate=0.5"})
                            .sound();
  BOOST_TEST(config.tokens.global_batch_size == 30);
  BOOST_TEST(!config.tokens.global_batch_given);
  BOOST_TEST(config.model.kv_heads == 8);
  BOOST_TEST(config.model.head_dim == 8);
  BOOST_TEST(config.optimizer.rate.minimum == 0.5);
  BOOST_TEST(config.optimizer.rate.decay_start == 10);
  BOOST_TEST(config.optimizer.rate.decay_steps == 990);
  BOOST_TEST(Parse({"tokens.global_batch_size=7"}).sound().tokens.global_batch_given);

  const Config text =
      Parse({"data.dataset={hf_dataset_or_datasets: a.txt}", "m.vocab_size=-1"}).sound();
  BOOST_TEST(text.tokenizer == "bytes");
  BOOST_TEST(text.model.vocabulary == 256);
  BOOST_TEST(Parse({"m.vocab_size=-1", "data.dataset.vocab_size=99"}).sound().model.vocabulary ==
             99);
}

BOOST_AUTO_TEST_CASE(experts_are_stored_alike_from_both_spellings) {
  const Config theirs =
      Parse({"m.moe_config={num_experts: 6, top_k: 3, layers: [3, 1], enable_shared_expert: true}"})
          .sound();
  const Config ours =
      Parse({"m.num_local_experts=6", "m.num_experts_per_tok=3", "m.decoder_sparse_step=2",
             "m.moe_intermediate_size=1408", "m.shared_expert_intermediate_size=5632",
             "m.router_aux_loss_coef=0.01"})
          .sound();
  BOOST_TEST(to_yaml(theirs.model) == to_yaml(ours.model));
  BOOST_TEST(to_yaml(parse_saved_config(to_yaml(ours)).model) == to_yaml(ours.model));
  BOOST_TEST(ours.model.experts.dense_layers == (std::vector<Index>{0, 2}));
  BOOST_TEST(!ours.model.experts.normalises);

  const ModelConfig mixtral = Parse({"m.model_type=mixtral", "m.num_experts=4"}).sound().model;
  BOOST_TEST(mixtral.experts.normalises);
  BOOST_TEST(mixtral.experts.width == mixtral.intermediate);
  check_problem(Parse({"m.num_experts=4", "m.mlp_bias=true"}), {"mlp_bias", "no biases"});
  check_problem(Parse({"m.num_experts=4096", "m.num_hidden_layers=9"}), {"num_experts", "100000"});
}

// The first release refuses a stored config with a key that it does not know.
BOOST_AUTO_TEST_CASE(a_model_without_an_expert_layer_is_stored_as_dense) {
  const Config config =
      Parse({"m.model_type=qwen3_moe", "m.num_experts=4", "m.decoder_sparse_step=9"}).sound();
  BOOST_TEST(config.model.family == "qwen3");
  BOOST_TEST(!contains(to_yaml(config), "expert"));
  const Parse none({"m.moe_config={layers: []}"});
  BOOST_TEST(none.sound().model.experts.count == 0);
  BOOST_TEST(contains(none.warnings.at(0), "the model is dense"));
}

BOOST_AUTO_TEST_CASE(each_bad_value_is_one_problem_that_names_it) {
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {"tokens.sequence_length=long", {"sequence_length", "long", "whole number"}},
      {"tokens.micro_batch_size=0", {"micro_batch_size", "at least 1"}},
      {"tokens.train_steps=1.5", {"train_steps", "1.5"}},
      {"tokens.train_steps=1e30", {"train_steps", "at most"}},
      {"tokens.train_steps=null", {"train_steps is missing"}},
      {"tokens.micro_batch_size=2e8", {"micro_batch_size", "2^31"}},
      {"tokens=5", {"tokens is \"5\""}},
      {"optimizer.adam_beta2=1", {"adam_beta2", "below 1"}},
      {"optimizer.weight_decay=.nan", {"weight_decay", "a number"}},
      {"optimizer.clip_grad=inf", {"clip_grad"}},
      {"optimizer.zero_stage=4", {"zero_stage", "at most 3"}},
      {"optimizer.weight_decay_exclude_named_params=['*.bias']", {"*.bias", "regular"}},
      {"optimizer.optimizer_factory.name=sgd", {"sgd", "adamW"}},
      {"parallelism.pp_engine=gpipe", {"gpipe", "1f1b, afab"}},
      {"parallelism.exact=maybe", {"maybe", "true or false"}},
      {"parallelism.context_parallel_size=0", {"context_parallel_size"}},
      {"parallelism.expert_parallel_size=0", {"expert_parallel_size"}},
      {"model.dtype=float16", {"float16", "bfloat16"}},
      {"model.init_method.use_mup=true", {"use_mup"}},
      {"m.moe_config={num_experts: 3, top_k: 4}", {"moe_config.top_k", "4 of 3 experts"}},
      {"m.moe_config={layers: [1, 4]}", {"moe_config", "layer 4", "0 to 3"}},
      {"m.moe_config={layers: [-1, 2]}", {"moe_config.layers", "alone"}},
      {"m.moe_config={topk: 1}", {"moe_config.top_k"}},
      {"m.num_experts=1", {"num_experts_per_tok", "2 of 1 experts"}},
      {"m.num_experts_per_tok=2", {"num_experts is missing"}},
      {"m.model_type=qwen3_moe", {"num_experts is missing"}},
      {"m.hidden_act=gelu", {"gelu", "silu"}},
      {"m.num_key_value_heads=3", {"num_key_value_heads", "divide"}},
      {"m.hidden_size=72", {"num_attention_heads", "even"}},
      {"m.head_dim=7", {"head_dim", "even"}},
      {"m.vocab_size=-1", {"vocab_size"}},
      {"m.pad_token_id=300", {"pad_token_id", "300"}},
      {"m.sliding_window_size=[1, 2]", {"sliding_window_size", "4 layers"}},
      {"m.rope_scaling={type: dynamic, factor: 2}", {"dynamic", "llama3"}},
      {"m.rope_scaling={rope_type: linear}", {"rope_scaling.factor is missing"}},
      {"data.dataset.sft_dataloader=true", {"rows of hf_dataset_or_datasets"}},
      {"data.dataset.packing=true", {"set sft_dataloader to true"}},
      {"data.dataset.debug_max_samples=5", {"set sft_dataloader to true"}},
      {"data.dataset.dataset_weights=[1, 2]", {"2 items for 1 folder"}},
      {"data.dataset.dataset_weights=[0]", {"above 0"}},
      {"data.dataset.dataset_folder=''", {"dataset_folder", "empty"}},
      {"data.dataset.hf_dataset_or_datasets=a.txt", {"set one to null"}},
      {"data={seed: 1}", {"data.dataset is missing"}},
      {"data=null", {"data is missing"}},
      {"data_stages=[{data: {dataset: null}}]", {"data_stages is given too"}},
      {"checkpoints.checkpoints_path=s3://bucket/run", {"s3://bucket/run"}},
      {"general.seed=-1", {"seed", "-1"}},
  };
  for (const auto& [assignment, words] : cases) check_problem(Parse({assignment}), words);
}

BOOST_AUTO_TEST_CASE(all_problems_are_listed_and_sizes_survive_the_unrelated_ones) {
  const Parse two({"optimizer.clip_grad=0", "optimizer.adam_eps=0"});
  BOOST_TEST(two.problems.size() == 2U);
  BOOST_TEST(two.sizes_known);
  BOOST_TEST(!Parse({"m.hidden_size=0"}).sizes_known);
  BOOST_TEST(!Parse({"tokens.micro_batch_size=0"}).sizes_known);
}

BOOST_AUTO_TEST_CASE(an_unknown_key_gets_the_nearest_known_one) {
  check_problem(Parse({}, kSmallConfig + "optimizer:\n  weight_dekay: 1\n"),
                {"run.yaml, line 16", "weight_dekay", "optimizer.weight_decay"});
  check_problem(Parse({"m.sliding_window=4"}), {"--set", "model_config.sliding_window_size"});
  check_problem(Parse({"optimizer.learning_rate=1"}), {kRate + "learning_rate"});
  check_problem(Parse({"optimiser=&a {}"}), {"known key is optimizer"});
}

BOOST_AUTO_TEST_CASE(ignored_keys_are_listed_once) {
  const Parse parse({"general.project=a", "model.ddp_bucket_cap_mb=25", "s3_upload={any: thing}",
                     "profiler=null", "data.dataset.shuffle=true"});
  parse.sound();
  BOOST_TEST(join(parse.notes, "\n") ==
             "ignored keys: general.project, model.ddp_bucket_cap_mb, s3_upload");
  check_mentions(parse.warnings, {"uploaded", "checkpoints.after_save"});
}

BOOST_AUTO_TEST_CASE(steps_and_commands_are_read_as_lists_and_stay_out_of_checkpoints) {
  const Parse parse({R"(tokens.skip_steps=["71-75", 90, 1_000 - 2e3])", "checkpoints.keep_steps=7",
                     R"(checkpoints.after_save=[cp, "a b", 3])", "checkpoints.save_seconds=5",
                     "optimizer.skip_above_grad_norm=2", "metrics_logging={log_level: 1}"});
  const Config& config = parse.sound();
  BOOST_TEST((config.tokens.skip_steps == std::vector<Range>{{71, 76}, {90, 91}, {1000, 2001}}));
  BOOST_TEST(join(config.checkpoints.after_save, "|") == "cp|a b|3");
  BOOST_TEST(config.general.layer_statistics_interval == 10);
  check_mentions(parse.warnings, {"step 2000 comes after"});
  BOOST_TEST(to_yaml(config) == to_yaml(Parse().sound()));
  for (const char* off : {"metrics_logging={log_level: 0}", "metrics_logging=yes"})
    BOOST_TEST(Parse({off}).sound().general.layer_statistics_interval == 0);
  for (const std::string bad :
       {"tokens.skip_steps=[0]", "tokens.skip_steps=[3 4]", "tokens.skip_steps=5-3",
        "tokens.skip_steps=-3", "tokens.skip_steps=1-2-3", "tokens.skip_steps=[[1, 2]]",
        "tokens.skip_steps=4-", "checkpoints.keep_steps=[a]", "checkpoints.after_save=cp a b",
        "checkpoints.after_save=['']", "checkpoints.after_save=[cp, [a]]",
        "checkpoints.save_seconds=0", "optimizer.skip_above_grad_norm=0",
        "logging.layer_statistics_interval=-1"}) {
    check_problem(Parse({bad}), {bad.substr(0, bad.find('='))});
  }
}

BOOST_AUTO_TEST_CASE(assumptions_are_stated_for_configs_written_for_nanotron) {
  BOOST_TEST(Parse().notes.empty());
  check_mentions(Parse({"m.is_llama_config=true", "data.dataset.dataset_folder=[a, b]"}).notes,
                 {"rope_interleaved", "rope_theta", "_use_doc_masking", "shuffle", "so equal"});
}

BOOST_AUTO_TEST_CASE(keys_that_do_less_than_they_seem_to_are_pointed_out) {
  check_mentions(Parse({"checkpoints.keep_every=10"}).warnings, {"keep_last"});
  check_mentions(Parse({"validation.dataset.dataset_folder=v"}).notes, {"val_check_interval"});
  check_mentions(Parse({kRate + "lr_warmup_steps=1000"}).notes, {"before the warm-up"});
  check_mentions(Parse({"data.dataset=null"}).notes, {"random"});
}

BOOST_AUTO_TEST_CASE(sizes_whose_bytes_would_overflow_are_refused) {
  check_problem(Parse({"tokens.sequence_length=1e9", "m.intermediate_size=16e6"}), {"activations"});
}

BOOST_AUTO_TEST_CASE(the_built_in_tokenizer_is_named_in_any_letter_case) {
  BOOST_TEST(Parse({"tokenizer.tokenizer_name_or_path=Bytes"}).sound().tokenizer == "bytes");
}

BOOST_AUTO_TEST_CASE(either_era_may_give_adams_keys) {
  const std::string text = kSmallConfig + "optimizer:\n  optimizer_factory: {adam_eps: 0.5}\n";
  BOOST_TEST(Parse({}, text).sound().optimizer.epsilon == 0.5);
  BOOST_TEST(Parse({"optimizer.adam_eps=0.25"}, text).sound().optimizer.epsilon == 0.25);
  check_problem(Parse({}, text + "  adam_eps: 0.25\n"), {"adam_eps", "0.5", "0.25"});
}

BOOST_AUTO_TEST_CASE(stages_are_sorted_and_checked) {
  const auto with = [](const std::string& change) {
    return Parse(
        {"data=null",
         "data_stages=[{name: b, start_training_step: 9, data: {dataset: null}}, {name: a, "
         "data: {seed: 5, dataset: {dataset_folder: {'s3://x': 3, 's3://y': 1}}}}]",
         change});
  };
  const Config config = with("data_stages[1].data.dataset.dataset_read_path=[x, y]").sound();
  BOOST_TEST(config.stages[0].seed == 5U);
  BOOST_TEST(config.stages[0].dataset.paths == (std::vector<std::string>{"x", "y"}));
  BOOST_TEST(config.stages[0].dataset.weights == (std::vector<double>{3, 1}));
  BOOST_TEST((config.stages[1].dataset.kind == DatasetConfig::Kind::random));
  check_problem(with("data_stages.0.name=a"), {"same name"});
  check_problem(with("data_stages.0.start_training_step=1"), {"also starts at step 1"});
  check_problem(with("data_stages.1.start_training_step=2"), {"must start at 1"});
  check_problem(with("data_stages.1.sequence_length=17"), {"17", "16"});
  check_problem(with("data_stages.5.name=c"), {"list of 2 items"});
}

BOOST_AUTO_TEST_CASE(the_models_features_combine_as_in_nanotron) {
  const Config qwen = Parse({"m.is_qwen2_config=true", "m.attention_bias=true", "m.no_rope_layer=2",
                             "m.sliding_window_size=5", "m.z_loss_enabled=true",
                             "m.rope_seq_len_interpolation_factor=2", "m.pad_token_id=-1"})
                          .sound();
  BOOST_TEST((qwen.model.qkv_bias && !qwen.model.output_bias));
  BOOST_TEST(qwen.model.windows == (std::vector<Index>{5, 0, 5, 0}));
  BOOST_TEST((qwen.model.rope_scaling == RopeScaling{RopeScaling::Kind::linear, 2}));
  BOOST_TEST(qwen.loss.z_loss == 1e-4);
  BOOST_TEST(*qwen.model.pad_token == 299);
  BOOST_TEST(Parse({"m.attention_bias=true"}).sound().model.output_bias);
  BOOST_TEST(Parse({"m.z_loss_coefficient=1"}).sound().loss.z_loss == 0);
}

BOOST_AUTO_TEST_CASE(decay_exclusions_match_the_start_of_nanotrons_names) {
  const Parse parse(
      {"optimizer.weight_decay_exclude_named_params=['.*token_embedding.*', "
       "'model\\.decoder\\.1\\..*qkv', 'lm_head']"});
  const OptimizerConfig& optimizer = parse.sound().optimizer;
  BOOST_TEST(!optimizer.decays("model.embed_tokens.weight"));
  BOOST_TEST(!optimizer.decays("model.layers.1.self_attn.k_proj.weight"));
  BOOST_TEST(optimizer.decays("model.layers.2.self_attn.k_proj.weight"));
  BOOST_TEST(optimizer.decays("lm_head.weight"));
  BOOST_TEST(parse.warnings.size() == 1U);
  check_mentions(parse.warnings, {"\"lm_head\" matches no parameter"});
}

BOOST_AUTO_TEST_CASE(initial_weights_describe_the_model) {
  ModelConfig stored = Parse({"m.rope_theta=5e5", "m.tie_word_embeddings=true"}).sound().model;
  stored.tokenizer = "its/own";
  const ModelLookup lookup = [&](const std::string& path) {
    if (path != "here") throw InputError("nothing at {}", path);
    return stored;
  };
  const auto with = [&](const std::vector<std::string>& overrides) {
    return Parse(overrides, kSmallConfig, lookup);
  };
  const std::string here = "model.init_method.path=here";
  const std::string gone = "model.init_method.path=gone";
  const Config alone = with({here, "model.model_config=null"}).sound();
  BOOST_TEST(compare_mathematics(alone.model, stored).empty());
  BOOST_TEST(alone.tokenizer == "its/own");
  BOOST_TEST(with({here}).sound().model.rope_theta == 5e5);
  check_problem(with({here, "m.intermediate_size=128"}), {"intermediate_size", "96", "128"});
  check_problem(with({gone, "model.model_config=null"}), {"nothing at gone"});
  // A requeued job outlives the weights that it started from.
  BOOST_TEST(with({gone}).sound().model.hidden == 64);
  BOOST_TEST(with({gone, "checkpoints.checkpoints_path=here"}).sound().model.rope_theta == 5e5);
  BOOST_TEST(with({gone, "model.model_config=null", "checkpoints.checkpoints_path=here"})
                 .sound()
                 .model.tied);
}

BOOST_AUTO_TEST_CASE(another_programs_last_digit_of_yarns_factor_is_the_same_model) {
  const ModelConfig model = Parse({"m.rope_scaling={rope_type: yarn, factor: 4}"}).sound().model;
  ModelConfig stored = model;
  stored.rope_scaling.attention_factor *= 1 + 0x1p-52;
  BOOST_TEST(compare_mathematics(stored, model).empty());
  stored.rope_scaling.attention_factor *= 1 + 1e-9;
  BOOST_TEST(compare_mathematics(stored, model).size() == 1U);
}

BOOST_AUTO_TEST_SUITE_END()
