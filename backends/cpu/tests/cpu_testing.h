// A fixture that compares the CPU back end with the reference, once for each instruction set.
#ifndef BACKENDS_CPU_TESTS_CPU_TESTING_H_
#define BACKENDS_CPU_TESTS_CPU_TESTING_H_

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {

using Ints = std::vector<int64_t>;

// As in "[2, 3]".
std::string List(const Ints& values);

class CpuTest : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override;

  // Seeded; both ends are included.
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  int64_t OneOf(const Ints& choices) { return choices[Between(0, std::ssize(choices) - 1)]; }

  // The whole pipeline matches the reference, runs on the CPU alone, and uses a kernel that the
  // regular expression `kernel` matches.
  static void ExpectOnCpu(const std::string& ir, const std::string& kernel,
                          double tolerance = 1e-5);
  // The same on given inputs.
  static void ExpectOnCpu(const std::string& ir, const Tensors& inputs, const std::string& kernel,
                          double tolerance = 1e-5);

 private:
  std::mt19937 random_{1};
};

}  // namespace geartrain::testing

#endif  // BACKENDS_CPU_TESTS_CPU_TESTING_H_
