#include <boost/test/data/test_case.hpp>
#include <boost/test/unit_test.hpp>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <cstdio>

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/reader.hpp"
#include "anygrid/core/text.hpp"
#include "checkpoint/hdf5.hpp"
#include "support/job.hpp"

namespace anygrid::test {
namespace {

void flip_last_dataset(const std::string& path) {
  const Index offset = CheckpointReader(path).datasets().back().offset;
  const auto flipped = static_cast<char>(read_file(path)[offset] ^ 1);
  RawFile(path, RawFile::Mode::write).write(offset, &flipped, 1);
}

/// `value` has the attribute's own type.
void overwrite_attribute(const std::string& path, const char* name, const void* value) {
  const hdf5::Handle file(H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
  const hdf5::Handle attribute(H5Aopen(file, name, H5P_DEFAULT));
  hdf5::checked(H5Awrite(attribute, hdf5::Handle(H5Aget_type(attribute)), value));
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// A job that has saved each of its six steps.
struct SavedJob : Job {
  SavedJob() : Job({"checkpoints.checkpoint_interval=1"}) { train(); }
  void cut(long step) const { BOOST_TEST(truncate(checkpoint(step).c_str(), 100'000) == 0); }
};

BOOST_AUTO_TEST_SUITE(faults)

BOOST_FIXTURE_TEST_CASE(damaged_checkpoints_are_set_aside_once_an_older_one_loads, SavedJob) {
  const std::string expected = scratch().write("expected.h5", read_file(checkpoint(6)));
  const std::vector<double> whole = curve();
  scratch().write("out/step-00000007.h5", read_file(checkpoint(1)));
  flip_last_dataset(checkpoint(6));
  cut(5);
  scratch().write("out/step-00000004.h5", "");

  const Outcome outcome = train({.tp = 2}, {"--stop-at=3"});
  for (const long step : {4, 5, 6, 7})
    BOOST_TEST(occurrences(outcome.err, checkpoint(step) + " is damaged") == 1, outcome.err);
  BOOST_TEST(list_damaged(folder()).size() == 4U);
  BOOST_TEST(read_file(folder() + "/latest.txt") == "3\n");
  train();
  BOOST_TEST(curve() == whole);
  BOOST_TEST(same_bits(checkpoint(6), expected));
}

BOOST_FIXTURE_TEST_CASE(a_source_folder_falls_back_but_a_named_file_does_not, SavedJob) {
  flip_last_dataset(checkpoint(6));
  const Job branch;
  BOOST_TEST(contains(branch.train({}, {"--resume", checkpoint(6)}, 1).err, "no other is tried"));
  BOOST_TEST(contains(train({}, {"--resume", checkpoint(6)}, 1).err, "no other is tried"));
  BOOST_TEST(contains(branch.train({}, {"--resume", folder()}).err, checkpoint(6)));
  BOOST_TEST(branch.metrics().size() == 1U);
  BOOST_TEST(list_damaged(folder()).empty());
}

BOOST_AUTO_TEST_CASE(an_older_checkpoint_brings_its_own_batch_after_a_damaged_one) {
  Job job({"tokens.global_batch_size=null", "checkpoints.checkpoint_interval=1"});
  job.set("parallelism.dp=2").train({}, {"--stop-at=3"});
  const std::vector<double> expected = job.curve();
  const std::string third = job.scratch().write("third.h5", read_file(job.checkpoint(3)));
  std::remove(job.checkpoint(3).c_str());
  job.set("tokens.global_batch_size=6").train({}, {"--stop-at=4"});
  for (const long step : {3, 4}) flip_last_dataset(job.checkpoint(step));
  job.set("tokens.global_batch_size=null").set("parallelism.dp=3").train({}, {"--stop-at=3"});
  BOOST_TEST(job.curve() == expected);
  BOOST_TEST(same_bits(job.checkpoint(3), third));
}

BOOST_FIXTURE_TEST_CASE(nothing_is_renamed_unless_a_checkpoint_loads, SavedJob) {
  cut(6);
  const Index later_version = 3;
  overwrite_attribute(checkpoint(5), "format_version", &later_version);
  BOOST_TEST(contains(train({}, {}, 1).err, "format version 3"));
  std::remove(checkpoint(5).c_str());
  BOOST_TEST(symlink("unmounted/step.h5", checkpoint(5).c_str()) == 0);
  BOOST_TEST(contains(train({}, {}, 1).err, "cannot open " + checkpoint(5)));
  std::remove(checkpoint(5).c_str());
  for (const long step : {1, 2, 3, 4}) flip_last_dataset(checkpoint(step));
  BOOST_TEST(occurrences(train({.dp = 2}, {}, 1).err, "is sound") == 1);
  BOOST_TEST(list_damaged(folder()).empty());

  for (const long step : saved_steps()) set_aside(checkpoint(step));
  BOOST_TEST(contains(train({}, {}, 1).err, "only damaged checkpoints"));
  BOOST_TEST(metrics().size() == 6U);
}

BOOST_FIXTURE_TEST_CASE(inspect_verify_and_diff_describe_a_file, SavedJob) {
  const auto description = nlohmann::json::parse(run({"inspect", folder(), "--json"}, 0, 2).out);
  BOOST_TEST((description["step"] == 6 && description["grid"]["tp"] == 1));
  BOOST_TEST(description["datasets"].size() == 3U * (2 + 3 * 9));
  const auto digest = description["digest"].get<std::string>();
  BOOST_TEST(contains(run({"inspect", checkpoint(6)}).out, digest));
  BOOST_TEST(occurrences(run({"verify", folder()}, 0, 3).out, digest) == 1);

  const std::string copy = scratch().write("copy.h5", read_file(checkpoint(6)));
  BOOST_TEST(contains(run({"diff", folder(), copy}).out, digest));
  flip_last_dataset(checkpoint(6));
  const std::string victim = "optimizer/exp_avg_sq/model.norm.weight";
  BOOST_TEST(occurrences(run({"verify", folder()}, 1, 3).err, victim) == 1);
  const std::string differences = run({"diff", folder(), copy}, 1, 2).out;
  BOOST_TEST(contains(differences, victim + ": 1 of 32 values differ"), differences);
  BOOST_TEST(contains(differences, "damaged in " + checkpoint(6)));
  for (const char* subcommand : {"inspect", "verify"})
    BOOST_TEST(contains(run({subcommand, text_file()}, 2).err, "is not a checkpoint"));
}

BOOST_AUTO_TEST_CASE(exact_mode_warns_of_other_arithmetic_but_not_of_another_build) {
  const Job job({"parallelism.exact=true"});
  const std::string other(4096, '0');
  job.train({}, {"--stop-at=1"});
  overwrite_attribute(job.checkpoint(1), "build_id", other.c_str());
  BOOST_TEST(job.train({}, {"--stop-at=2"}).err == "");
  overwrite_attribute(job.checkpoint(2), "fingerprint", other.c_str());
  check_says(job.train({}, {"--stop-at=3"}).err, {"another processor type", "bits may differ"});
  const Index older = 0;
  overwrite_attribute(job.checkpoint(3), "arithmetic_version", &older);
  check_says(job.train().err, {"another build", "the bits may differ from here on"});
}

BOOST_DATA_TEST_CASE_F(SavedJob, a_changed_value_is_damage_on_either_way, (Words{"mpio", "direct"}),
                       io) {
  flip_last_dataset(checkpoint(6));
  const Outcome outcome = set("checkpoints.io=" + io).train({.tp = 2}, {"--stop-at=5"});
  BOOST_TEST(occurrences(outcome.err, "warning:") == 1, outcome.err);
  BOOST_TEST(list_damaged(folder()) == Words{"step-00000006.h5.damaged"});
}

BOOST_FIXTURE_TEST_CASE(retention_runs_after_a_load_and_counts_from_the_sound_file, SavedJob) {
  cut(6);
  set("checkpoints.keep_last=2").train({}, {"--stop-at=5"});
  BOOST_TEST(saved_steps() == (std::vector<long>{4, 5}));
}

BOOST_AUTO_TEST_CASE(a_tokenizer_too_large_to_carry_is_left_out_with_a_warning) {
  Job job({"data.dataset=null"});
  const std::string tokenizer = job.scratch().write("tokenizer.json", "{}");
  BOOST_TEST(truncate(tokenizer.c_str(), 128 << 20) == 0);
  job.set("tokenizer.tokenizer_name_or_path=" + json_quote(tokenizer));
  BOOST_TEST(contains(job.train().err, "more than a checkpoint carries"));
  BOOST_TEST(CheckpointReader(job.checkpoint(6)).header().files.empty());
}

// Open MPI 4's session folder is what commands side by side would race on. Version 5 needs one.
#if !defined(OPEN_MPI) || OMPI_MAJOR_VERSION < 5
BOOST_FIXTURE_TEST_CASE(a_lone_process_needs_no_temporary_folder, SavedJob) {
  set("checkpoints.io=mpio").set("tokens.train_steps=7");
  for (Words words : {launch({"verify", folder()}), command({})}) {
    words.insert(words.begin(), {"env", "TMPDIR=/proc/absent"});
    const Outcome outcome = Process(words).wait();
    BOOST_TEST((outcome.status == 0 && outcome.err.empty()), outcome.err);
  }
}
#endif

BOOST_AUTO_TEST_CASE(a_job_without_room_ends_before_its_steps_and_spoils_nothing) {
  const Job job;
  job.train({}, {"--stop-at=3"});
  // The limit would also strike the shared memory of UCX, which MPICH starts even for one rank.
  Words command{"env", "UCX_TLS=self", "sh", "-c", "ulimit -f 200 && exec \"$@\"", "sh"};
  for (const std::string& word : job.command({})) command.push_back(word);
  const Outcome outcome = Process(command).wait();
  BOOST_TEST(outcome.status == 1);
  BOOST_TEST(occurrences(outcome.err, "no step was taken: cannot reserve") == 1, outcome.err);
  BOOST_TEST(job.metrics().size() == 3U);
  BOOST_TEST(contains(run({"verify", job.folder()}).out, "step 3"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace anygrid::test
