#pragma once

#include <fmt/format.h>

#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/config/load.hpp"
#include "anygrid/core/bfloat16.hpp"
#include "anygrid/core/text.hpp"
#include "core/json.hpp"
#include "support/scratch.hpp"
#include "support/torch_writer.hpp"

namespace anygrid::test {

/// How a version of nanotron would have saved a run.
struct NanotronWay {
  int tp = 2;
  int pp = 1;
  int zero_dp = 0;  ///< 0 without ZeRO.
  bool interleaved = false;
  bool has_masters = true;  ///< Then model/ is bfloat16.
  bool has_bfloat_moments = false;
  int decay = 1;  ///< Of the embedding, whatever the config says.
  std::string ending = "_exp-0-of-1.pt";
  Json keys = Json::object();  ///< Laid over the true model in its saved configs.
};

/// Restates one of our checkpoints as nanotron's folder of checkpoints.
class NanotronWriter {
 public:
  NanotronWriter(const std::string& checkpoint, NanotronWay way)
      : reader_(checkpoint),
        config_(parse_saved_config(reader_.header().config)),
        way_(std::move(way)),
        step_(std::to_string(reader_.header().progress.step)) {
    const ParameterTable table(config_.model);
    for (const Parameter& one : table.parameters()) fused_[nanotron_name(one.name)].push_back(one);
    write_texts();
    for (int tp = 0; tp < way_.tp; ++tp) {
      for (const auto& [name, parts] : fused_) write_weights(name, tp);
      for (int pp = 0; pp < way_.pp; ++pp) {
        for (int dp = 0; dp < std::max(way_.zero_dp, 1); ++dp) write_optimizer({tp, dp, pp});
      }
    }
  }

  const std::string& path() const { return folder_.path(); }
  std::string operator/(const std::string& name) const { return folder_ / (step_ + "/" + name); }
  std::string write(const std::string& name, const std::string& contents) const {
    return folder_.write(step_ + "/" + name, contents);
  }

 private:
  struct Shard {
    std::vector<float> values;
    std::vector<Index> shape;
    std::vector<std::string> slices;
    Index whole_rows = 0;
  };

  static std::string bytes(std::span<const float> values, bool is_bfloat) {
    std::string all;
    for (const float value : values) {
      all += is_bfloat ? torch::little_endian(to_bfloat16(value), 2)
                       : torch::little_endian(std::bit_cast<std::uint32_t>(value), 4);
    }
    return all;
  }

  Index our_row(const Parameter& part, Index row) const {
    const Index d = config_.model.head_dim;
    const bool rotates = contains(part.name, "q_proj") || contains(part.name, "k_proj");
    return way_.interleaved && rotates ? row / d * d + row % 2 * (d / 2) + row % d / 2 : row;
  }

  /// [experts, inputs, outputs], whole on every TP rank.
  Shard stacked_experts(Slot slot, const std::vector<Parameter>& parts) const {
    const Index experts = config_.model.experts.count;
    const Index each = std::ssize(parts) / experts;
    const Index rows = parts[0].rows;
    const Index cols = parts[0].cols;
    Shard stack{std::vector<float>(parts.size() * rows * cols), {experts, cols, each * rows}};
    std::vector<float> matrix(rows * cols);
    for (Index part = 0; part < std::ssize(parts); ++part) {
      reader_.read(*reader_.find(slot, parts[part].name), 0, matrix);
      for (Index at = 0; at < rows * cols; ++at) {
        stack.values[((part / each * cols + at % cols) * each + part % each) * rows + at / cols] =
            matrix[at];
      }
    }
    return stack;
  }

  /// The rows that pad the vocabulary hold 9.
  Shard shard_of(Slot slot, const std::string& name, int tp) const {
    if (fused_.at(name).front().expert >= 0) return stacked_experts(slot, fused_.at(name));
    Shard shard{.shape = {0}};
    for (const Parameter& part : fused_.at(name)) {
      std::vector<float> whole(part.size());
      reader_.read(*reader_.find(slot, part.name), 0, whole);
      const Index padded = part.cut == Cut::rows ? round_up(part.rows, way_.tp) : part.rows;
      whole.resize(padded * part.cols, 9);
      const auto share = [&](Index extent, Cut axis) {
        return part.cut == axis ? Partition{extent, way_.tp}[tp] : Range{0, extent};
      };
      const Range rows = share(padded, Cut::rows);
      const Range cols = share(part.cols, Cut::columns);
      for (Index row = rows.begin; row < rows.end; ++row) {
        const auto start = whole.begin() + our_row(part, row) * part.cols;
        shard.values.insert(shard.values.end(), start + cols.begin, start + cols.end);
      }
      const auto slice = [&](Range down, Range across) {
        return fmt::format("{},{},None", down.begin, down.end) +
               (part.is_vector ? "" : fmt::format("|{},{},None", across.begin, across.end));
      };
      shard.slices.push_back(slice(rows.shifted(shard.shape[0] - rows.begin), {0, cols.size()}) +
                             "#" + slice(rows.shifted(shard.whole_rows), cols));
      shard.shape = {shard.shape[0] + rows.size(), cols.size()};
      if (part.is_vector) shard.shape.pop_back();
      shard.whole_rows += padded;
    }
    return shard;
  }

  void write_weights(std::string name, int tp) const {
    const Parameter& first = fused_.at(name).front();
    const Shard shard = shard_of(Slot::weights, name, tp);
    const std::string data = bytes(shard.values, way_.has_masters);
    Json header;
    header["data"] = {{"dtype", way_.has_masters ? "BF16" : "F32"},
                      {"shape", shard.shape},
                      {"data_offsets", {0, data.size()}}};
    std::ranges::replace(name, '.', '/');
    name.insert(name.rfind('/') + 1, "model_");
    if (first.cut != Cut::none && first.expert < 0) {
      name += fmt::format("_pp-rank-0-of-{}_tp-rank-{}-of-{}", way_.pp, tp, way_.tp);
      const std::string cols = first.is_vector ? "" : std::to_string(first.cols);
      header["__metadata__"] = {{"unsharded_shape", fmt::format("({},{})", shard.whole_rows, cols)},
                                {"local_global_slices_pairs", join(shard.slices, ";")}};
    }
    write("model/" + name + ".safetensors",
          torch::little_endian(std::ssize(header.dump()), 8) + header.dump() + data);
  }

  /// With two stages, the first has the embedding and layer 0.
  bool is_on_stage(const std::string& name, int pp) const {
    const bool is_embedding = contains(name, "token_embedding");
    if (way_.pp == 1 || (is_embedding && config_.model.tied)) return true;
    return (is_embedding || contains(name, "decoder.0.")) == (pp == 0);
  }

  void write_optimizer(GridPoint rank) const {
    using namespace torch;
    Archive archive;
    const auto piece = [&](Slot slot, const std::string& name) {
      Shard shard = shard_of(slot, name, rank.tp);
      if (way_.zero_dp == 0) return shard;
      const Range flat = Partition{std::ssize(shard.values), way_.zero_dp}[rank.dp];
      return Shard{{shard.values.begin() + flat.begin, shard.values.begin() + flat.end},
                   {flat.size()}};
    };
    const auto moment = [&](Slot slot, const std::string& name) {
      const Shard shard = piece(slot, name);
      const std::string data = bytes(shard.values, way_.has_bfloat_moments);
      const char* type = way_.has_bfloat_moments ? "BFloat16" : "Float";
      return Archive::view(archive.storage(type, data), 0, shard.shape);
    };
    const std::array count = {static_cast<float>(reader_.header().progress.adam_step)};
    std::string names;
    std::string states;
    std::string masters;
    std::string master_views;
    Index index = 1000 * rank.tp;
    for (const auto& [name, parts] : fused_) {
      if (!is_on_stage(name, rank.pp)) continue;
      names += integer(++index) + text(name);
      states +=
          integer(index) +
          dict(text("step") + Archive::view(archive.storage("Float", bytes(count, false)), 0, {}) +
               text("exp_avg_sq") + moment(Slot::exp_avg_sq, name) + text("exp_avg") +
               moment(Slot::exp_avg, name));
      const Shard master = piece(Slot::weights, name);
      master_views += text(name) + Archive::view("h\1", std::ssize(masters) / 4, master.shape);
      masters += bytes(master.values, false);
    }
    std::string items = text("state") + dict(states) + text("names") + dict(names);
    // The last name is the embedding's.
    items += text("param_groups") + "]" +
             dict(text("params") + tuple({index}) + text("weight_decay") + integer(way_.decay)) +
             "a";
    if (way_.has_masters) {
      items += text("storage") + archive.storage("Float", masters) + "q\1" +
               text("gradient_accumulator") + dict(master_views);
    }
    const std::string replica =
        way_.zero_dp > 0 ? fmt::format("_dp-{}-of-{}", rank.dp, way_.zero_dp) : "";
    write(fmt::format("optimizer/optimizer_pp-{}-of-{}{}_tp-{}-of-{}{}", rank.pp, way_.pp, replica,
                      rank.tp, way_.tp, way_.ending),
          archive.file(dict(items)));
  }

  void write_texts() const {
    const ModelConfig& model = config_.model;
    const auto [step, samples, adam_step] = reader_.header().progress;
    Json keys = {{"is_llama_config", true},
                 {"hidden_size", model.hidden},
                 {"intermediate_size", model.intermediate},
                 {"num_hidden_layers", model.layers},
                 {"num_attention_heads", model.heads},
                 {"num_key_value_heads", model.kv_heads},
                 {"vocab_size", round_up(model.vocabulary, way_.tp)},
                 {"tie_word_embeddings", model.tied},
                 {"rope_interleaved", way_.interleaved}};
    keys.update(way_.keys);
    write("model_config.json", keys.dump());
    folder_.write("latest.txt", step_);

    const Json grid = {{"tp", way_.tp}, {"pp", way_.pp}, {"dp", std::max(way_.zero_dp, 1)}};
    const std::vector<std::string>& folders = config_.stages[0].dataset.paths;
    Json stage = {{"name", "main"}, {"start_training_step", 1}};
    Json account = stage;
    stage["data"]["dataset"] = {{"dataset_folder", folders}, {"token_size_in_bytes", 2}};
    Json run = {{"parallelism", grid}, {"data_stages", Json::array({stage})}};
    run["model"]["model_config"] = keys;
    run["tokens"] = {
        {"sequence_length", config_.tokens.sequence_length},
        {"train_steps", config_.tokens.train_steps},
        {"micro_batch_size", 2},
        {"batch_accumulation_per_replica", samples / step / 2 / grid["dp"].get<int>()}};
    write("config.yaml", run.dump());

    account["consumed_train_samples"] = samples;
    account["consumed_tokens_per_dataset_folder"] = Json::object();
    const Json metas = {{"last_train_step", step},
                        {"consumed_train_samples", samples},
                        {"last_stage_idx", 0},
                        {"data_stages", Json::array({account})}};
    write("checkpoint_metadata.json", Json{{"metas", metas}}.dump());

    Json optimizer = {{"type", way_.zero_dp > 0 ? "ZeroDistributedOptimizer" : "NamedOptimizer"}};
    for (const auto& [axis, size] : grid.items())
      optimizer["parallelism"][axis + "_size"] = size.dump();
    write("optimizer/optimizer_config.json", optimizer.dump());
  }

  Scratch folder_;
  CheckpointReader reader_;
  Config config_;
  NanotronWay way_;
  std::string step_;
  std::map<std::string, std::vector<Parameter>> fused_;
};

}  // namespace anygrid::test
