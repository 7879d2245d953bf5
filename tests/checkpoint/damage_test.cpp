#include <boost/test/unit_test.hpp>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cmath>

#include "anygrid/checkpoint/difference.hpp"
#include "anygrid/checkpoint/model_writer.hpp"
#include "anygrid/core/hash.hpp"
#include "checkpoint/hdf5.hpp"
#include "specimen.hpp"
#include "support/world.hpp"

namespace anygrid::test {
namespace {

using hdf5::checked;
using hdf5::Handle;

constexpr const char* kVictim = "optimizer/exp_avg/model.layers.0.mlp.up_proj.weight";

ModelConfig one_layer() {
  ModelConfig model = awkward_model();
  model.layers = 1;
  return model;
}

void set_attribute(hid_t object, const char* name, Index value, hsize_t count = 1) {
  checked(H5Adelete(object, name));
  const Handle space(H5Screate_simple(1, &count, nullptr));
  const Handle attribute(H5Acreate2(object, name, H5T_STD_I64LE, space, H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Awrite(attribute, H5T_STD_I64LE, std::vector<Index>(count, value).data()));
}

/// Puts another dataset in the victim's place; `configure` is given its creation properties.
void replace_victim(hid_t file, hid_t type, std::vector<hsize_t> shape,
                    const std::function<void(hid_t, hid_t)>& configure) {
  checked(H5Ldelete(file, kVictim, H5P_DEFAULT));
  const Handle space(H5Screate_simple(static_cast<int>(shape.size()), shape.data(), nullptr));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  configure(creation, space);
  const Handle dataset(H5Dcreate2(file, kVictim, type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
  const Handle scalar(H5Screate(H5S_SCALAR));
  const Handle checksum(
      H5Acreate2(dataset, "checksum", H5T_STD_U64LE, scalar, H5P_DEFAULT, H5P_DEFAULT));
}

struct DamageFixture {
  DamageFixture() {
    specimen.fill();
    path = specimen.save(scratch.path(), 3).path;
    sound = read_file(path);
  }

  /// Changes a fresh copy of the file through HDF5.
  void edit(const std::function<void(hid_t)>& change) const {
    scratch.write("step-00000003.h5", sound);
    change(Handle(H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT)));
  }

  /// Empty unless verifying the file throws DamageError.
  std::string damage() const {
    try {
      verify_checkpoint(path, world());
    } catch (const DamageError& error) {
      return error.what();
    }
    return "";
  }

  void check_refused(const std::string& words, const std::function<void(hid_t)>& change) const {
    edit(change);
    const std::string message = damage();
    BOOST_TEST((contains(message, path) && contains(message, words)),
               words << " is not in: " << message);
  }

  Scratch scratch;
  Specimen specimen{world(), one_layer(), {}};
  std::string path;
  std::string sound;
};

BOOST_FIXTURE_TEST_SUITE(damaged_files, DamageFixture)

BOOST_AUTO_TEST_CASE(the_checksum_is_the_documented_one) {
  // SplitMix64's published first output for the seed 0.
  BOOST_TEST(checksum_term(0, 0) == 0xe220a8397b1dcdafU);
  const CheckpointReader reader(path);
  for (const Dataset& dataset : reader.datasets()) {
    std::uint64_t sum = 0;
    for (Index i = 0; i < dataset.size(); ++i)
      sum += checksum_term(
          i, std::bit_cast<std::uint32_t>(specimen_value(dataset.slot, dataset.name, i)));
    BOOST_TEST(dataset.checksum == sum);
  }
}

BOOST_AUTO_TEST_CASE(no_flipped_bit_changes_anything_unnoticed) {
  const auto describe = [&] {
    const CheckpointHeader h = verify_checkpoint(path, world());
    return fmt::format("{} {} {} {} {} {} {} {} {} {} {}", h.progress.step,
                       h.progress.consumed_samples, h.progress.adam_step, h.digest, h.config,
                       h.data_position, to_string(h.grid), h.slices, h.program_version, h.build_id,
                       h.has_optimizer);
  };
  const std::string before = describe();
  const RawFile file(path, RawFile::Mode::write);
  int noticed = 0;
  int flips = 0;
  // Densely where the header and the texts are.
  for (Index at = 0; at < std::ssize(sound); at += at < 4500 ? 23 : 331, ++flips) {
    const auto flipped = static_cast<char>(sound[at] ^ (1 << flips % 8));
    file.write(at, &flipped, 1);
    try {
      BOOST_TEST(describe() == before, "byte " << at);
    } catch (const DamageError&) {
      ++noticed;
    }
    file.write(at, &sound[at], 1);
  }
  BOOST_TEST(noticed > flips / 2);  // The rest hit unused space.
}

BOOST_AUTO_TEST_CASE(a_cut_empty_or_blank_file_is_damaged) {
  for (const std::string& contents :
       {std::string(), sound.substr(0, 7), sound.substr(0, 3000), sound.substr(0, sound.size() - 1),
        std::string(sound.size(), '\0')}) {
    scratch.write("step-00000003.h5", contents);
    BOOST_TEST(contains(damage(), path), contents.size() << " bytes");
  }
}

BOOST_AUTO_TEST_CASE(a_file_cut_while_it_is_open_is_damaged) {
  const CheckpointReader reader(path);
  BOOST_TEST(truncate(path.c_str(), reader.datasets().back().offset + 4) == 0);
  BOOST_CHECK_THROW(reader.stream(reader.datasets().back(), [](Index, auto) {}), DamageError);
}

BOOST_AUTO_TEST_CASE(what_is_missing_or_extra_is_named) {
  for (const char* name : {kVictim, "model/model.norm.weight", "optimizer/exp_avg_sq", "optimizer",
                           "config", "state/data"}) {
    check_refused(std::string(name) + " is missing",
                  [&](hid_t file) { checked(H5Ldelete(file, name, H5P_DEFAULT)); });
  }
  check_refused("no attribute step", [](hid_t file) { checked(H5Adelete(file, "step")); });
  check_refused("model/extra", [](hid_t file) {
    checked(H5Lcreate_hard(file, kVictim, file, "model/extra", H5P_DEFAULT, H5P_DEFAULT));
  });
}

BOOST_AUTO_TEST_CASE(edited_attributes_are_damage) {
  check_refused("digest", [](hid_t file) { set_attribute(file, "step", 4); });
  check_refused("adam_step is -1", [](hid_t file) { set_attribute(file, "adam_step", -1); });
  check_refused("not one integer", [](hid_t file) { set_attribute(file, "step", 3, 1'000'000); });
  check_refused("build_id", [](hid_t file) { set_attribute(file, "build_id", 3); });
  check_refused(kVictim, [](hid_t file) {
    set_attribute(Handle(H5Dopen2(file, kVictim, H5P_DEFAULT)), "checksum", 1);
  });
}

BOOST_AUTO_TEST_CASE(datasets_of_other_kinds_are_refused_by_name) {
  const auto refuse = [&](const std::string& words, hid_t type, const std::vector<hsize_t>& shape,
                          const std::function<void(hid_t, hid_t)>& configure) {
    check_refused(words, [&](hid_t file) { replace_victim(file, type, shape, configure); });
    BOOST_TEST(contains(damage(), kVictim));
  };
  const auto late = [](hid_t, hid_t) {};
  const auto early = [](hid_t creation, hid_t) {
    H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY);
  };
  refuse("[12, 23] instead of [23, 12]", H5T_IEEE_F32LE, {12, 23}, early);
  refuse("3 dimensions", H5T_IEEE_F32LE, {23, 6, 2}, early);
  refuse("claims 0 x 12", H5T_IEEE_F32LE, {0, 12}, late);
  refuse("claims 1073741824 x", H5T_IEEE_F32LE, {1U << 30U, 1U << 30U}, late);
  refuse("not in the file", H5T_IEEE_F32LE, {23, 12}, late);
  refuse("float32", H5T_IEEE_F64LE, {23, 12}, early);
  refuse("float32", H5T_IEEE_F32BE, {23, 12}, early);
  refuse("contiguous", H5T_IEEE_F32LE, {23, 12}, [](hid_t creation, hid_t) {
    H5Pset_chunk(creation, 2, std::array<hsize_t, 2>{4, 4}.data());
    H5Pset_shuffle(creation);
  });
  refuse("contiguous", H5T_IEEE_F32LE, {23, 12}, [&](hid_t creation, hid_t) {
    H5Pset_external(creation, (scratch / "other.bin").c_str(), 0, H5F_UNLIMITED);
  });
  refuse("contiguous", H5T_IEEE_F32LE, {23, 12}, [&](hid_t creation, hid_t space) {
    H5Pset_virtual(creation, space, (scratch / "other.h5").c_str(), kVictim, space);
  });
}

BOOST_AUTO_TEST_CASE(links_are_not_followed) {
  const std::string twin = scratch.write("twin.h5", sound);
  for (const char* name : {kVictim, "model", "config"}) {
    check_refused(std::string(name) + " is a link", [&](hid_t file) {
      checked(H5Ldelete(file, name, H5P_DEFAULT));
      checked(H5Lcreate_external(twin.c_str(), name, file, name, H5P_DEFAULT, H5P_DEFAULT));
    });
    check_refused(std::string(name) + " is a link", [&](hid_t file) {
      checked(H5Lmove(file, name, file, "zzz", H5P_DEFAULT, H5P_DEFAULT));
      checked(H5Lcreate_soft("/zzz", file, name, H5P_DEFAULT, H5P_DEFAULT));
    });
  }
}

BOOST_AUTO_TEST_CASE(a_later_format_or_a_file_out_of_reach_is_not_damage) {
  edit([](hid_t file) {
    set_attribute(file, "format_version", 3);
    checked(H5Ldelete(file, "model", H5P_DEFAULT));
  });
  BOOST_TEST(contains(error_of([&] { damage(); }), "format version 3"));
  edit([](hid_t file) { set_attribute(file, "format_version", 1, 2); });
  BOOST_TEST(contains(error_of([&] { damage(); }), "format version of an unknown kind"));
  unlink(path.c_str());
  BOOST_TEST(contains(error_of([&] { damage(); }), "No such file"));
  mkfifo(path.c_str(), 0600);
  BOOST_TEST(contains(error_of([&] { damage(); }), "not a regular file"));
}

BOOST_AUTO_TEST_CASE(the_order_in_which_slots_were_created_means_nothing) {
  edit([&](hid_t file) {
    for (const char* name : {"optimizer/exp_avg", "model", "optimizer/exp_avg_sq"})
      checked(H5Ldelete(file, name, H5P_DEFAULT));
    const Handle twin(
        H5Fopen(scratch.write("twin.h5", sound).c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
    for (const char* name : {"optimizer/exp_avg_sq", "optimizer/exp_avg", "model"})
      checked(H5Ocopy(twin, name, file, name, H5P_DEFAULT, H5P_DEFAULT));
  });
  const CheckpointReader reader(path);
  BOOST_TEST(reader.datasets().front().offset > reader.datasets().back().offset);
  specimen.fill(1);
  specimen.load(path);
  for (const Slot slot : kSlots) BOOST_TEST(specimen.wrong_values(slot) == 0);
}

BOOST_AUTO_TEST_CASE(a_model_writer_publishes_only_whole_finite_models) {
  const ParameterTable& table = specimen.layout().table();
  const std::string model = scratch / "model.h5";
  {
    ModelWriter writer(model, table, header_at(0, one_layer()));
    BOOST_CHECK_THROW(writer.write(0, 0, std::array{1.0F, NAN}), InputError);
    BOOST_TEST(contains(error_of([&] { writer.finish(); }), "every element"));
  }
  BOOST_TEST(listing(scratch.path()) == "latest.txt step-00000003.h5");

  ModelWriter writer(model, table, header_at(0, one_layer()));
  for (Index parameter = 0; parameter < table.size(); ++parameter) {
    for (Index i = table[parameter].size() - 1; i >= 0; --i)
      writer.write(parameter, i,
                   std::array{specimen_value(Slot::weights, table[parameter].name, i, 1)});
  }
  const std::uint64_t digest = writer.finish();
  BOOST_TEST(verify_checkpoint(model, world()).digest == digest);
  BOOST_CHECK_EXCEPTION(specimen.load(model), Error,
                        [](const Error& error) { return contains(error.what(), "no optimizer"); });
  specimen.load(model, Contents::weights);
  BOOST_TEST(specimen.wrong_values(Slot::weights, 1) == 0);
}

BOOST_AUTO_TEST_CASE(texts_that_the_first_release_wrote_but_refused_are_read_and_never_written) {
  CheckpointHeader header = header_at(0, one_layer());
  const std::string& text = header.files["tokenizer.json"] = std::string(129 << 20, ' ');
  BOOST_CHECK_THROW(ModelWriter(scratch / "model.h5", specimen.layout().table(), header),
                    InputError);
  BOOST_TEST(listing(scratch.path()) == "latest.txt step-00000003.h5");

  edit([&](hid_t file) {
    const Handle type(H5Tcopy(H5T_C_S1));
    checked(H5Tset_size(type, text.size() + 1));
    const Handle scalar(H5Screate(H5S_SCALAR));
    const Handle stored(H5Dcreate2(file, "state/file:tokenizer.json", type, scalar, H5P_DEFAULT,
                                   H5P_DEFAULT, H5P_DEFAULT));
    checked(H5Dwrite(stored, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, text.c_str()));
    const std::uint64_t checksum = hash_text(text);
    checked(H5Awrite(
        Handle(H5Acreate2(stored, "checksum", H5T_STD_U64LE, scalar, H5P_DEFAULT, H5P_DEFAULT)),
        H5T_STD_U64LE, &checksum));
  });
  BOOST_TEST((verify_checkpoint(path, world()).files == header.files));
}

BOOST_AUTO_TEST_CASE(differences_are_counted_by_bits_and_measured) {
  const std::string name = "model.norm.weight";
  const auto save_with = [&](Index step, float first, float second) {
    for (Index i = 0; i < 12; ++i) *specimen.find(Slot::weights, name, i) = 0;
    *specimen.find(Slot::weights, name, 0) = first;
    *specimen.find(Slot::weights, name, 1) = second;
    return specimen.save(scratch.path(), step).path;
  };
  const CheckpointReader a(save_with(4, 4, 0));
  const CheckpointReader b(save_with(5, 1, -0.0F));
  const auto compare = [&] {
    return compare_values(a, *a.find(Slot::weights, name), b, *b.find(Slot::weights, name));
  };
  BOOST_TEST(compare().elements == 2);
  BOOST_TEST(compare().largest == 3);
  BOOST_TEST(compare().relative == 0.75);
  BOOST_TEST(compare().second_sound);
  RawFile(b.path(), RawFile::Mode::write).write(b.find(Slot::weights, name)->offset, "x", 1);
  BOOST_TEST((compare().first_sound && !compare().second_sound));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace anygrid::test
