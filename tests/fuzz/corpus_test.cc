// Replays the fuzzers' seeds and findings. A file's name says whether it is accepted or refused.
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "gtest/gtest.h"
#include "tests/fuzz/parsers.h"

namespace geartrain::testing {
namespace {

TEST(Corpus, EachFileIsAcceptedOrRefused) {
  int count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator("tests/fuzz/corpus")) {
    if (entry.is_directory()) continue;
    std::ostringstream bytes;
    bytes << std::ifstream(entry.path(), std::ios::binary).rdbuf();
    const absl::Status status =
        FindParser(entry.path().parent_path().filename().string())(bytes.str());
    EXPECT_EQ(status.ok(), entry.path().filename().string().starts_with("accepted"))
        << entry.path() << ": " << status;
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace geartrain::testing
