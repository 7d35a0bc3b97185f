// Runs passes that need a configuration or several ranks on IR text, and reads what they leave.
#ifndef TESTS_SUPPORT_PASS_TESTING_H_
#define TESTS_SUPPORT_PASS_TESTING_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gmock/gmock.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {

struct PassJob {
  std::string passes;  // With commas between.
  std::string config;  // As Protobuf text or JSON.
  int32_t rank_count = 0;
  int32_t rank = 0;
};

// The IR after the passes. An error fails the test. The text is given without its version line.
std::string After(std::string_view ir, const PassJob& job);
// The message of the error that the passes give; empty if there is none.
std::string ErrorOf(std::string_view ir, const PassJob& job);
// Whether they leave the IR as it is.
::testing::AssertionResult LeavesAlone(std::string_view ir, const PassJob& job);

// The ops of printed IR in order, with spaces between, and those of a body after their node's. It
// leaves out inputs, constants, states and outputs.
std::string OpsOf(std::string_view ir);

// The results of several calls of one model, which keeps its state. No pass runs on it.
std::vector<Tensors> CallInTurn(std::string_view ir, const std::vector<Tensors>& calls);

}  // namespace geartrain::testing

#endif  // TESTS_SUPPORT_PASS_TESTING_H_
