// Runs simplify on IR text whose last output is %y, which the text need not declare.
#ifndef PLUGINS_SIMPLIFY_RULE_TESTING_H_
#define PLUGINS_SIMPLIFY_RULE_TESTING_H_

#include <string>
#include <string_view>

#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {

// The text after the pass. An error fails the test.
std::string Simplified(std::string_view ir);

// The ops that remain, in order and without inputs and constants, as in "conv add".
std::string OpsLeft(std::string_view ir);

// Whether `ops` remain, the text then has `fragment`, and the results are as before.
::testing::AssertionResult Becomes(std::string_view ir, std::string_view ops,
                                   std::string_view fragment = "");

}  // namespace geartrain::testing

#endif  // PLUGINS_SIMPLIFY_RULE_TESTING_H_
