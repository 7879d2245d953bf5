#include <boost/test/unit_test.hpp>

#include <cstdlib>
#include <filesystem>

#include "support/job.hpp"

using namespace anygrid::test;

BOOST_AUTO_TEST_SUITE(interop)

BOOST_AUTO_TEST_CASE(a_model_goes_out_comes_back_and_keeps_its_tokenizer) {
  const Job first;
  first.train();
  setenv("ANYGRID_CACHE", (first.scratch() / "cache").c_str(), 1);
  const std::string exported = first.scratch() / "my model";
  const std::string imported = first.scratch() / "model.h5";
  run({"export", first.folder(), exported});
  run({"import", exported, imported}, 0, 2);

  const auto starting_from = [](Job& job, const std::string& path) -> Job& {
    job.set("model.model_config=null").set("tokenizer=null");
    return job.set("model.init_method.path=" + path);
  };
  Job from_folder;
  Job from_file;
  starting_from(from_folder, exported).train({.tp = 2}, {"--stop-at=3"});
  // From here on, the text is read with the checkpoints' copies of the tokenizer.
  std::filesystem::remove_all(exported);
  Words plan = from_folder.arguments("plan");
  plan.emplace_back("--ranks=1");
  run(plan);
  from_folder.train({.tp = 2});
  starting_from(from_file, imported).train({.tp = 2});
  BOOST_TEST(same_bits(from_folder.checkpoint(6), from_file.checkpoint(6)));
  BOOST_TEST(contains(from_folder.train().out, "already at step 6"));

  const auto text_of = [](const std::string& model, const std::string& seed) {
    return run({"generate", model, "--prompt", "the", "--max-tokens", "40", "--seed", seed}).out;
  };
  BOOST_TEST(text_of(imported, "1") == text_of(first.folder(), "1"));
  BOOST_TEST(text_of(imported, "1") != text_of(imported, "2"));
  BOOST_TEST(text_of(from_file.folder(), "1") == text_of(from_folder.folder(), "1"));
  BOOST_TEST(contains(run({"import", first.scratch().path(), imported}, 2, 2).err, "no model"));
  BOOST_TEST(contains(run({"import", imported, exported + "/"}, 2).err, "names a folder"));
  unsetenv("ANYGRID_CACHE");
}

BOOST_AUTO_TEST_SUITE_END()
