// A fault planted in any result of any operation must fail that operation's row of the table.

#include <boost/test/unit_test.hpp>

#include <map>

#include "faulty_backend.hpp"
#include "selftest/operations.hpp"

namespace anygrid::checks {

BOOST_AUTO_TEST_SUITE(planted_faults)

BOOST_AUTO_TEST_CASE(each_row_notices_each_wrong_result) {
  const std::map<std::string, std::vector<std::string>> faults_by_row = {
      {"zero, copy", {"zero", "copy"}},
      {"add", {"add"}},
      {"fold", {"fold"}},
      {"add_bias", {"add_bias"}},
      {"matmul", {"matmul"}},
      {"embed", {"embed"}},
      {"embed_backward", {"embed_backward"}},
      {"rms_norm", {"rms_norm"}},
      {"add_rms_norm", {"add_rms_norm out", "add_rms_norm sum"}},
      {"rms_norm_backward", {"rms_norm_backward dx", "rms_norm_backward dweight"}},
      {"rope", {"rope", "rope inverse"}},
      {"attention, both ways",
       {"attention out", "attention log_sums", "attention_backward dq", "attention_backward dk",
        "attention_backward dv"}},
      {"attention, KV cache", {"attention cached"}},
      {"attention, CP, both ways",
       {"attention cached", "attention_backward dq", "attention_backward dk apart",
        "attention_backward dv apart"}},
      {"swiglu, both ways", {"swiglu", "swiglu_backward dgate", "swiglu_backward dup"}},
      {"router, both ways",
       {"route scores", "route choices", "route weights", "route_backward dlogits",
        "route_backward loss"}},
      {"gather_rows, dot_rows", {"gather_rows", "dot_rows"}},
      {"head and loss, both ways",
       {"head_statistics maximum", "head_statistics sum", "head_statistics label",
        "cross_entropy loss", "cross_entropy log_sums", "head_backward dx",
        "head_backward dweight"}},
      {"add_squares", {"add_squares"}},
      {"bin_squares", {"bin_squares"}},
      {"add_checksum", {"add_checksum sum", "add_checksum not_finite"}},
      {"adamw", {"adamw weights", "adamw exp_avg", "adamw exp_avg_sq"}}};
  for (const Operation& operation : all_operations()) {
    BOOST_TEST_REQUIRE(faults_by_row.contains(operation.name), "no fault for " << operation.name);
    for (const std::string& fault : faults_by_row.at(operation.name)) {
      test::FaultyBackend faulty(fault);
      // Of a case's runs, the packed one is compared with the reference, and not with the kernels.
      const std::string failure = compare_operation(operation, DType::f32, faulty).failure;
      BOOST_TEST(failure.find(", packed: operand") != std::string::npos, fault << ": " << failure);
    }
  }
}

BOOST_AUTO_TEST_CASE(only_the_faulty_operation_is_named) {
  test::FaultyBackend faulty("rope inverse");
  std::vector<std::string> failed;
  check_operations(faulty, [&](const Outcome& outcome) {
    if (!outcome.failure.empty()) failed.push_back(outcome.name);
  });
  BOOST_TEST(failed == std::vector<std::string>{"rope"}, boost::test_tools::per_element());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace anygrid::checks
