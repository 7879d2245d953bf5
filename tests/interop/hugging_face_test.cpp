#include <unistd.h>

#include <cmath>

#include "anygrid/backend/devices.hpp"
#include "anygrid/config/load.hpp"
#include "anygrid/interop/convert.hpp"
#include "anygrid/interop/foreign_model.hpp"
#include "anygrid/interop/generate.hpp"
#include "models.hpp"
#include "support/mutation.hpp"

using namespace anygrid;
using namespace anygrid::test;

namespace {

const std::string kLlama = R"("model_type": "llama")";
const std::string kQwen = R"("model_type": "qwen3", "attention_bias": true,
    "tie_word_embeddings": true, "use_sliding_window": true, "sliding_window": 5,
    "max_window_layers": 1, "eos_token_id": [3, 4],
    "rope_parameters": {"rope_type": "yarn", "rope_theta": 500.0, "factor": 2.0})";

struct Folder : Scratch {
  std::vector<RawTensor> tensors;

  explicit Folder(const std::string& keys = kLlama) {
    describe(keys);
    const ParameterTable table(read_model_config(path()));
    for (const Parameter& one : table.parameters()) {
      const std::string columns = one.is_vector ? "" : fmt::format(",{}", one.cols);
      tensors.push_back({one.name, std::to_string(one.rows) + columns, bytes_of(values_of(one))});
    }
    save();
  }

  void describe(const std::string& keys) const {
    write("config.json", "{" + kSizes + ",\n" + keys + "}");
  }

  const std::string& save() const {
    write("model.safetensors", safetensors_file(tensors));
    return path();
  }

  std::string warnings() const {
    Findings findings;
    StoredModel::open(path(), findings);
    return join(findings.warnings, "\n");
  }

  ModelConfig described_as(const std::string& keys) const {
    describe(keys);
    return read_model_config(path());
  }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(hugging_face)

BOOST_AUTO_TEST_CASE(each_family_has_its_own_keys_and_defaults) {
  Folder folder;
  folder.tensors.pop_back();  // A head of its own would outrank the config.
  folder.save();
  const auto windows = [&](const std::string& keys) { return folder.described_as(keys).windows; };
  BOOST_TEST(windows(R"("model_type": "mistral")") == (std::vector<Index>{4096, 4096}));
  BOOST_TEST(windows(R"("model_type": "mistral", "sliding_window": null)").empty());
  BOOST_TEST(windows(R"("model_type": "qwen2", "sliding_window": 9)").empty());
  BOOST_TEST(windows(kQwen) == (std::vector<Index>{0, 5}));
  const ModelConfig qwen2 = folder.described_as(R"("model_type": "qwen2")");
  BOOST_TEST((qwen2.qkv_bias && !qwen2.output_bias && qwen2.eos_tokens.empty()));
  const ModelConfig smol = folder.described_as(
      R"("model_type": "smollm3", "no_rope_layers": [1, 0], "pad_token_id": null)");
  BOOST_TEST((smol.tied && smol.no_rope_interval == 2 && smol.rope_theta == 2e6));
  const ModelConfig version4 = folder.described_as(
      kLlama + R"(, "rope_theta": 7, "rope_scaling": {"type": "linear", "factor": 3})");
  const ModelConfig version5 = folder.described_as(
      kLlama + R"(, "rope_parameters": {"rope_theta": 7, "rope_type": "linear", "factor": 3})");
  BOOST_TEST((version4.rope_theta == 7 && version4.rope_scaling.factor == 3));
  BOOST_TEST(compare_mathematics(version4, version5).empty());
}

BOOST_AUTO_TEST_CASE(other_architectures_are_refused_by_name) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("model_type": "olmoe")", "olmoe"},
      {R"("architectures": ["LlamaForTokenClassification"])", "TokenClassification"},
      {kLlama + R"(, "is_causal": false)", "is_causal"},
      {kLlama + R"(, "per_layer_config": {"1": {"rms_norm_eps": 1}})", "per_layer_config"},
      {kLlama + R"(, "configuration_files": ["config.4.0.json"])", "configuration_files"},
      {kLlama + R"(, "transformers_weights": "../model.safetensors")", "transformers_weights"},
      {kLlama + R"(, "rope_parameters": {"full_attention": {"rope_theta": 5}})", "full_attention"},
      {kLlama + R"(, "rope_scaling": {"type": "dynamic", "factor": 2})", "dynamic"},
      {kLlama + R"(, "rope_scaling": {"type": "yarn", "factor": 2, "truncate": null})", "truncate"},
      {kLlama + R"(, "rope_scaling": "linear")", "rope_scaling"},
      {R"("model_type": "mistral", "layer_types": ["chunked_attention", 1])", "layer_types"},
      {kLlama + R"(, "quantization_config": {"bits": 4})", "quantization_config"},
      {kLlama + R"(, "hidden_act": "gelu")", "gelu"},
      {kLlama + R"(, "partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {kLlama + R"(, "rope_scaling": {"rope_type": "longrope"})", "longrope"},
      {R"("model_type": "smollm3", "no_rope_layers": [0, 1], "pad_token_id": 0)", "[0,1]"},
      {kLlama + ",", "line 3: invalid JSON"},
      {kLlama + R"(, "x": )" + std::string(199, '['), "128 levels"},
      {kLlama + R"(, "x": )" + json_zeros(1'000'000), "limit of 1,000,000 JSON values"},
  };
  const Folder folder;
  for (const auto& [keys, word] : cases) {
    folder.describe(keys);
    check_refused(folder.path(), {"config.json", word});
  }
}

BOOST_AUTO_TEST_CASE(weights_that_do_not_fit_are_refused) {
  const auto check = [](const auto& spoil, const std::vector<std::string>& words) {
    Folder folder;
    spoil(folder.tensors);
    check_refused(folder.save(), words);
  };
  using Tensors = std::vector<RawTensor>;
  check([](Tensors& all) { all.pop_back(); }, {"lacks", "lm_head.weight"});
  check([](Tensors& all) { all.push_back({"norm.weight", "1", "1234"}); }, {"two names"});
  check([](Tensors& all) { all[0].shape = "12,21"; }, {"[12, 21]", "[21, 12]"});
  check([](Tensors& all) { all[0].dtype = "I32"; }, {"embed_tokens", "I32"});
  check([](Tensors& all) { all[0].bytes += "1234"; }, {"1012 bytes"});
  check([](Tensors& all) { all[0].bytes.replace(100, 4, bytes_of(std::vector{NAN})); },
        {"embed_tokens", "nan", "row 2"});

  const Folder folder;
  const std::string whole = safetensors_file(folder.tensors);
  folder.write("model.safetensors", whole.substr(0, whole.size() - 1));
  check_refused(folder.path(), {"model.safetensors", "should have"});
  folder.write("model.safetensors", with_length(R"({"a": )" + json_zeros(1'000'000) + "}"));
  check_refused(folder.path(), {"model.safetensors", "JSON values"});
  folder.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  check_refused(folder.path(), {"git lfs pull"});
  unlink((folder / "model.safetensors").c_str());
  folder.write("model.fp16.safetensors", "");
  check_refused(folder.path(), {"model.fp16.safetensors", "rename"});
  folder.write("consolidated.safetensors", "");
  check_refused(folder.path(), {"consolidated.safetensors", "another program"});
  folder.write("adapter_model.safetensors", "");
  check_refused(folder.path(), {"merge_and_unload"});
  folder.write("lora/adapter_config.json", "{}");
  check_refused(folder / "lora", {"merge_and_unload"});
  folder.write("pytorch_model.bin", "");
  check_refused(folder.path(), {"pytorch_model.bin"});
  folder.write("model.safetensors.index.json", R"({"weight_map": {"a": "part-2.safetensors"}})");
  check_refused(folder.path(), {"part-2.safetensors is missing"});
  folder.write("model.safetensors.index.json", R"({"weight_map": {"a": "../other"}})");
  check_refused(folder.path(), {"../other"});
  check_refused("no-such-owner/no-such-model", {"download"});
}

BOOST_AUTO_TEST_CASE(a_tied_matrix_may_have_either_name_or_both) {
  Folder folder;
  folder.describe(kLlama + R"(, "tie_word_embeddings": true)");
  BOOST_TEST(!read_model_config(folder.path()).tied);
  BOOST_TEST(contains(folder.warnings(), "lm_head.weight differs"));
  check_values(folder.path());
  folder.tensors.back().bytes = folder.tensors.front().bytes;
  check_values(folder.save());
  BOOST_TEST(read_model_config(folder.path()).tied);
  BOOST_TEST(folder.warnings() == "");
  folder.tensors.erase(folder.tensors.begin());
  check_values(folder.save());
}

BOOST_AUTO_TEST_CASE(what_transformers_passes_over_causes_a_warning) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("mlp_bias": true)", "mlp.gate_proj.bias\" and 5 more"},
      {R"("num_hidden_layers": 1)", "model.layers.1."},
      {R"("rope_theta": 5, "rope_theta": 6)", "duplicate key \"rope_theta\""},
      {R"("architectures": ["LlamaForTokenClassification"])", "TokenClassification"},
      {R"("auto_map": {"AutoModelForCausalLM": "own.Model"})", "own.Model"},
      {R"("rope_scaling": {"factor": 2})", "[\"factor\"]"},
      {R"("rope_parameters": {"rope_theta": 5}, "rope_scaling": {"type": "linear", "factor": 2})",
       "rope_theta is 10000 and not 5"},
  };
  const Folder folder;
  for (const auto& [keys, words] : cases) {
    folder.describe(fmt::format("{}, {}", kLlama, keys));
    BOOST_TEST(contains(folder.warnings(), words), folder.warnings());
  }
  folder.describe(kLlama + R"(, "architectures": ["LlamaModel"])");
  BOOST_TEST(folder.warnings() == "");
  folder.write("adapter_model.bin", "");
  BOOST_TEST(contains(folder.warnings(), "adapter"));
}

BOOST_AUTO_TEST_CASE(narrow_types_widen_exactly) {
  Folder folder;
  std::vector<std::uint16_t> bits = {0x3c00, 0xc100, 0x0001, 0x03ff, 0x0400, 0x7bff};
  bits.resize(12);
  folder.tensors[1] = {folder.tensors[1].name, "12", bytes_of(bits), "F16"};
  std::vector<float> expected = {1, -2.5F, 0x1p-24F, 1023 * 0x1p-24F, 0x1p-14F, 65504};
  expected.resize(12);
  BOOST_TEST(streamed(*open_model(folder.save()), 1) == expected);
  folder.tensors[1].dtype = "BF16";
  BOOST_TEST(streamed(*open_model(folder.save()), 1)[1] == -8);
}

BOOST_AUTO_TEST_CASE(every_rank_of_a_grid_loads_its_own_pieces) {
  const Folder folder(kQwen);
  const Layout layout(read_model_config(folder.path()), {.tp = 2, .dp = 3, .pp = 2}, 2);
  const auto cpu = make_cpu_backend(1);
  Index wrong = 0;
  Index checked = 0;
  for (int rank = 0; rank < layout.grid().ranks(); ++rank) {
    const GridPoint point = layout.grid().point_of(rank);
    for (const UnitId unit : layout.stored_units(point.pp)) {
      UnitState state{.unit = unit, .layout = layout.unit(unit, point.tp)};
      state.shard = state.layout.shards[point.dp];
      std::vector<float> memory(state.shard.size());
      state.slots[0] = {state.shard, view_of(memory)};
      load_foreign_weights(folder.path(), layout, {state}, *cpu);
      for (const Piece& piece : state.layout.pieces(state.shard)) {
        const Parameter& parameter = layout.table()[piece.parameter];
        const Index width = piece.box.cols.size();
        for (Index i = 0; i < piece.box.size(); ++i, ++checked) {
          const Index element = (piece.box.rows.begin + i / width) * parameter.cols +
                                piece.box.cols.begin + i % width;
          wrong +=
              memory[piece.offset - state.shard.begin + i] != value_at(parameter.name, element);
        }
      }
    }
  }
  BOOST_TEST(wrong == 0);
  BOOST_TEST(checked > layout.table().element_count());

  ModelConfig other = layout.model();
  other.rope_theta = 10;
  BOOST_TEST(
      contains(error_of([&] { check_foreign_weights(folder.path(), other); }), "rope_theta"));
}

BOOST_AUTO_TEST_CASE(import_and_a_sharded_export_keep_everything) {
  const Scratch out;
  Console quiet(false);
  ModelConfig original;
  {
    const Folder folder(kQwen);
    folder.write("tokenizer.json", "{\"kept\": true}");
    original = read_model_config(folder.path());
    import_model(*open_model(folder.path()), out / "new/model.h5", quiet);
  }
  export_model(*open_model(out / "new/model.h5"), out / "back", {.shard_bytes = 2000}, quiet);
  BOOST_TEST(contains(read_file(out / "back/model.safetensors.index.json"), "model-00002-of-"));
  BOOST_TEST(read_file(out / "back/tokenizer.json") == "{\"kept\": true}");
  BOOST_TEST(to_yaml(read_model_config(out / "back"), "any") == to_yaml(original, "any"));
  check_values(out / "back");
}

BOOST_AUTO_TEST_CASE(nothing_is_overwritten_or_left_half_written) {
  Folder folder;
  const Scratch out;
  Console quiet(false);
  const auto import_to = [&](const std::string& file) {
    return error_of([&] { import_model(*open_model(folder.path()), file, quiet); });
  };
  const auto export_to = [&](const std::string& to) {
    return error_of([&] { export_model(*open_model(folder.path()), to, {}, quiet); });
  };
  const std::string precious = out.write("full/notes.txt", "precious");
  BOOST_TEST(contains(import_to(precious), "already exists"));
  BOOST_TEST(contains(export_to(precious), "not a folder"));
  BOOST_TEST(contains(export_to(out / "full"), "notes.txt"));
  BOOST_TEST(read_file(precious) == "precious");
  out.write("killed/.partial/model.safetensors", "half");
  BOOST_TEST(export_to(out / "killed") == "");

  folder.tensors.back().bytes.replace(0, 4, bytes_of(std::vector{INFINITY}));
  folder.save();
  BOOST_TEST(contains(import_to(out / "empty/model.h5"), "finite"));
  BOOST_TEST(contains(export_to(out / "empty/model"), "finite"));
  BOOST_TEST(rmdir((out / "empty").c_str()) == 0);
}

BOOST_AUTO_TEST_CASE(mutated_files_are_read_or_refused_as_bad_input) {
  const std::vector<std::string> words = {"0",    "-1", "1e99", "null",
                                          "[]",   "{}", "\"",   ",",
                                          "true", "2",  "\"\"", "18446744073709551615"};
  const Folder folder(kQwen);
  const std::string config = read_file(folder / "config.json");
  const std::string file = read_file(folder / "model.safetensors");
  const std::size_t data = file.find("]}}") + 3;
  Findings findings;
  constexpr Index kRounds = 200;
  for (Index number = 0; number < kRounds; ++number) {
    const bool spoils_config = number % 2 == 0;
    const std::string header = file.substr(8, data - 8);
    folder.write("config.json", spoils_config ? mutant_of(config, number, words) : config);
    folder.write(
        "model.safetensors",
        with_length(spoils_config ? header : mutant_of(header, number, words)) + file.substr(data));
    BOOST_CHECK_NO_THROW(findings.attempt([&] { read_all(folder.path()); }));
  }
  BOOST_TEST(std::ssize(findings.problems) > kRounds / 2);
}

BOOST_AUTO_TEST_CASE(the_cache_gives_the_logits_of_the_whole_prompt) {
  const Folder folder(kQwen);
  const auto cpu = make_cpu_backend(1);
  std::vector<std::int32_t> tokens(150);
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<int>(i * i % 21);
  Decoder at_once(*open_model(folder.path()), 150, *cpu);
  Decoder one_by_one(*open_model(folder.path()), 150, *cpu);
  const std::span<const float> expected = at_once.feed(tokens);
  std::span<const float> logits;
  for (const std::int32_t& token : tokens) logits = one_by_one.feed({&token, 1});
  for (Index i = 0; i < 21; ++i) BOOST_TEST(std::abs(logits[i] - expected[i]) < 1e-5F);
  BOOST_TEST(std::abs(expected[0] - expected[1]) > 1e-3F);
}

BOOST_AUTO_TEST_CASE(tokens_are_drawn_by_temperature_and_top_p) {
  const std::vector logits = {std::log(0.1F), std::log(0.6F), std::log(0.3F)};
  const auto counts = [&](Sampling sampling) {
    std::vector<int> drawn(3);
    for (int i = 0; i < 460; ++i) ++drawn[draw_token(logits, sampling, (i + 0.5) / 460)];
    return drawn;
  };
  BOOST_TEST(counts({1, 1}) == (std::vector{46, 276, 138}));
  BOOST_TEST(counts({0.5, 1}) == (std::vector{10, 360, 90}));
  BOOST_TEST(counts({1, 0.7}) == (std::vector{0, 307, 153}));
  BOOST_TEST(counts({1, 0.01}) == (std::vector{0, 460, 0}));
  BOOST_TEST(counts({0, 1}) == (std::vector{0, 460, 0}));
}

BOOST_AUTO_TEST_CASE(generated_text_is_shown_in_whole_characters) {
  std::string pending = "a\xe6\x97";
  BOOST_TEST(take_printable(pending, false) == "a");
  pending += "\xa5\xe6\x97.\xff\xf0\x9f";
  BOOST_TEST(take_printable(pending, false) == "\u65e5\ufffd.\ufffd");
  BOOST_TEST(take_printable(pending, true) == "\ufffd");
}

BOOST_AUTO_TEST_SUITE_END()
