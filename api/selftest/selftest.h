// Runs the conformance cases on a device, through every pass, and compares with the reference.
#ifndef API_SELFTEST_SELFTEST_H_
#define API_SELFTEST_SELFTEST_H_

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/compile/compiler.h"

namespace geartrain::selftest {

struct Tally {
  size_t passed = 0;
  size_t failed = 0;
  // The device ran no step of the case.
  size_t declined = 0;
};

struct Failure {
  std::string op;
  std::string problem;
  std::string ir;  // A whole file, whose inputs are seeded by the case's place.
};

struct Summary {
  std::string device;
  std::string description;
  std::map<std::string, Tally> ops;
  std::vector<Failure> failures;
};

// `ops` is a comma-separated list, or empty for all.
absl::StatusOr<Summary> Run(const Options& options, const std::string& ops);

}  // namespace geartrain::selftest

#endif  // API_SELFTEST_SELFTEST_H_
