// Mixtures of experts, through restarts, the export and `plan`.
#include <boost/test/unit_test.hpp>
#include <nlohmann/json.hpp>

#include <deque>

#include "anygrid/checkpoint/reader.hpp"
#include "support/job.hpp"

namespace anygrid::test {
namespace {

const Words kMixture = {"m.num_experts=7", "m.moe_intermediate_size=12",
                        "m.shared_expert_intermediate_size=10", "m.mlp_only_layers=[1]"};

std::uint64_t digest_in(const std::string& checkpoint) {
  return CheckpointReader(checkpoint).header().digest;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(experts)

BOOST_AUTO_TEST_CASE(weights_and_moments_survive_each_change_of_ep) {
  Job first(kMixture);
  first.train({.pp = 2}, {"--stop-at=2"});
  std::string source = first.checkpoint(2);
  std::deque<Job> branches;
  for (const Shape shape : {Shape{.tp = 2, .dp = 3, .zero = 1, .ep = 3}, Shape{}}) {
    Job& branch = branches.emplace_back(kMixture);
    branch.set("checkpoints.resume_checkpoint_path=" + source)
        .set("checkpoints.save_initial_state=true")
        .train(shape, {"--stop-at=3"});
    source = branch.checkpoint(2);
    BOOST_TEST(digest_in(source) == digest_in(first.checkpoint(2)));
  }
  BOOST_TEST(distance(branches[0].curve(), branches[1].curve()) < 1e-4);
  check_says(run({"inspect", branches[0].folder()}).out, {"TP=2 x DP=3 (EP=3) x PP=1"});
  const std::string page = first.scratch() / "report.html";
  run({"report", branches[0].folder(), "--out", page});
  check_says(read_file(page), {"Balance loss", "Busiest expert"});
  const Metrics row = branches[0].metrics().back();
  BOOST_TEST(std::abs(row.at("balance_loss") - 2) < 0.5);
  BOOST_TEST((row.at("busiest_expert_share") > 1.0 / 7 && row.at("busiest_expert_share") <= 0.5));
}

BOOST_AUTO_TEST_CASE(an_export_scores_and_writes_as_the_checkpoint_does) {
  Job job(kMixture);
  job.set("validation.dataset.hf_dataset_or_datasets=" + job.text_file()).train();
  const std::string exported = job.scratch() / "exported";
  run({"export", job.folder(), exported});
  BOOST_TEST(nlohmann::json::parse(read_file(exported + "/config.json"))["model_type"] ==
             "qwen2_moe");
  const auto text_of = [](const std::string& model) {
    return run({"generate", model, "--prompt=the", "--max-tokens=9", "--temperature=0"}).out;
  };
  BOOST_TEST(text_of(exported) == text_of(job.folder()));

  const auto loss_on = [&](int ranks, const Words& flags) {
    Words words = job.arguments("eval");
    words.insert(words.end(), flags.begin(), flags.end());
    return nlohmann::json::parse(run(words, 0, ranks).out)["loss"].get<double>();
  };
  BOOST_TEST(loss_on(3, {"--ep=3"}) == loss_on(1, {}), boost::test_tools::tolerance(1e-5));
}

BOOST_AUTO_TEST_CASE(the_profile_has_one_row_for_the_experts_messages) {
  const std::string out = Job(kMixture).train({.dp = 2, .ep = 2}, {"--profile=2-5"}).out;
  check_says(out, {"route_backward", "EP exchange wait"});
  BOOST_TEST(out.find("EP exchange wait") == out.rfind("EP exchange wait"));
}

BOOST_AUTO_TEST_CASE(an_impossible_ep_is_refused_by_name) {
  const auto refusal = [](const Job& job, const std::string& ep) {
    Words words = job.arguments("plan");
    words.insert(words.end(), {"--ranks=8", "--ep", ep});
    const Outcome outcome = run(words, 2);
    return outcome.out + outcome.err;
  };
  check_says(refusal(Job(), "2"), {"ep = 2", "a model with experts", "--ep 1"});
  check_says(refusal(Job(kMixture), "8"), {"ep = 8", "7 experts", "--ep 1 or 2 or 4"});
  check_says(refusal(Job(kMixture), "3"), {"ep = 3", "does not divide dp = 8"});
}

BOOST_AUTO_TEST_CASE(a_model_that_no_class_can_hold_is_named_before_it_trains) {
  const auto plan_of = [](const Job& job) {
    Words words = job.arguments("plan");
    words.emplace_back("--ranks=1");
    return run(words).out;
  };
  check_says(plan_of(Job(kMixture).set("m.qk_norm=true")),
             {"`anygrid export` will not work", "shared expert"});
  BOOST_TEST(!contains(plan_of(Job(kMixture)), "export"));
}

BOOST_AUTO_TEST_CASE(the_plan_of_qwen3_counts_active_parameters_and_divides_the_experts) {
  const auto plan_with = [](const std::string& flag) {
    return nlohmann::json::parse(
        run({"plan", "input/qwen3-30b-a3b.yaml", "--ranks=64", "--device=cuda", "--json",
             "--set=data.dataset=null", "--set=tokenizer=null", flag})
            .out);
  };
  const nlohmann::json divided = plan_with("--ep=8");
  const nlohmann::json whole = plan_with("--ep=1");
  BOOST_TEST(divided["parameters"] == 30'532'122'624);
  BOOST_TEST(divided["active_parameters"] == 3'353'032'704);
  BOOST_TEST(divided["bytes_sent_per_step"]["ep"] > 0);
  BOOST_TEST(whole["bytes_sent_per_step"]["ep"] == 0);
  // With TP or CP, each rank would launch as many products for less work.
  const nlohmann::json chosen = plan_with("--grid=auto")["grid"];
  BOOST_TEST((chosen["tp"] == 1 && chosen["cp"] == 1), chosen);
  BOOST_TEST(divided["bytes_per_rank"]["weights"].get<double>() <
             0.25 * whole["bytes_per_rank"]["weights"].get<double>());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::test
