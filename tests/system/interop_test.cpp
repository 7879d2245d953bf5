#include <boost/test/unit_test.hpp>

#include <filesystem>

#include "support/job.hpp"

using namespace anygrid::test;

BOOST_AUTO_TEST_SUITE(interop)

BOOST_AUTO_TEST_CASE(a_model_goes_out_comes_back_and_keeps_its_tokenizer) {
  const Job first;
  first.train();
  const std::string exported = first.scratch() / "my model";
  const std::string imported = first.scratch() / "model.h5";
  run({"export", first.folder(), exported});
  run({"import", exported, imported}, 0, 2);

  const auto starting_from = [](Job& job, const std::string& path) -> Job& {
    job.set("model.model_config=null").set("tokenizer=null").set("model.init_method.path=" + path);
    return job.set("data.dataset=null");
  };
  Job from_folder;
  Job from_file;
  starting_from(from_folder, exported).train({.tp = 2});
  std::filesystem::remove_all(exported);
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
}

BOOST_AUTO_TEST_SUITE_END()
