#include "tools/cli/tensor_files.h"

#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "geartrain/sdk/dtype.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tools/cli/files.h"

namespace geartrain::cli {
namespace {

using ::testing::HasSubstr;

std::string Encoded(const Tensor& tensor, std::string_view extension) {
  const std::string path = absl::StrCat(::testing::TempDir(), "/tensor", extension);
  EXPECT_TRUE(WriteTensors(path, {tensor}).ok());
  return ReadFile(path).value();
}

Tensor Counting(gt_dtype dtype, const Shape& shape) {
  Tensor tensor = AllocateTensor("x", dtype, shape).value();
  for (size_t i = 0; i < tensor.ElementCount(); ++i) {
    SetNumber(tensor, i, static_cast<float>(dtype == GT_BOOL ? i % 2 : i));
  }
  return tensor;
}

std::string Safetensors(std::string_view entries, size_t data_bytes) {
  const uint64_t length = entries.size() + 2;
  return absl::StrCat(std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)), "{",
                      entries, "}", std::string(data_bytes, '\0'));
}

std::string Npy(std::string_view header) {
  return absl::StrCat("\x93NUMPY", std::string{1, 0, static_cast<char>(header.size()), 0}, header);
}

class EveryFormat : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(TensorFiles, EveryFormat,
                         ::testing::Values(".safetensors", ".npy", ".npz"));

TEST_P(EveryFormat, KeepsTypeShapeAndValues) {
  for (const gt_dtype dtype : sdk::AllDtypes()) {
    if (dtype == GT_BF16 && std::string_view(GetParam()) != ".safetensors") continue;
    for (const Shape& shape : {Shape{}, Shape{5}, Shape{2, 0}, Shape{2, 3, 4}}) {
      const Tensor tensor = Counting(dtype, shape);
      const Tensors read = ParseTensors(Encoded(tensor, GetParam())).value();
      ASSERT_EQ(read.size(), 1);
      EXPECT_EQ(read[0].dtype, dtype);
      EXPECT_EQ(read[0].shape, shape);
      EXPECT_EQ(read[0].Bytes(), tensor.Bytes());
    }
  }
}

TEST_P(EveryFormat, RefusesEveryCutOffFile) {
  const std::string file = Encoded(Counting(GT_F32, {2, 3}), GetParam());
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_FALSE(ParseTensors(file.substr(0, size)).ok()) << size;
  }
}

TEST_P(EveryFormat, DamagedFilesNeverYieldMoreThanTheyHold) {
  const std::string file = Encoded(Counting(GT_U8, {3, 4}), GetParam());
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string damaged = file;
    for (int edits = 0; edits <= round % 3; ++edits) {
      damaged[random() % file.size()] = static_cast<char>(random());
    }
    const absl::StatusOr<Tensors> read = ParseTensors(damaged);
    refused += !read.ok();
    for (const Tensor& tensor : read.value_or(Tensors{})) {
      EXPECT_THAT(damaged, HasSubstr(std::string(tensor.Bytes())));
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(TensorFiles, NamesWhatIsWrongWithAHeader) {
  const std::string bytes = R"({"dtype":"U8","shape":[4],"data_offsets":[0,4]})";
  const std::pair<std::string, const char*> cases[] = {
      {Safetensors(R"("x":{"dtype":"F32","shape":[4611686018427387904,4],"data_offsets":[0,0]})",
                   0),
       "impossible"},
      {Safetensors(R"("x":{"dtype":"U8","shape":[-1],"data_offsets":[0,0]})", 0), "its shape"},
      {Safetensors(R"("x":{"dtype":"U8","shape":[4],"data_offsets":[4,0]})", 4), "outside"},
      {Safetensors(R"("x":{"dtype":"C64","shape":[],"data_offsets":[0,8]})", 8), "C64"},
      {Safetensors(absl::StrCat("\"x\":", bytes, ",\"y\":", bytes), 4), "overlaps"},
      {Safetensors(absl::StrCat("\"x\":", std::string(100'000, '['), std::string(100'000, ']')), 0),
       "no dtype"},
      {Npy("{'descr': '|O', 'fortran_order': False, 'shape': ()}"), "'|O'"},
      {Npy("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "impossible"},
      {Npy("{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999,)}"), "there are 0"},
      {Npy("{'descr': '<f4', 'shape': (0,)}"), "fortran_order"},
  };
  for (const auto& [file, message] : cases) {
    EXPECT_THAT(std::string(ParseTensors(file).status().message()), HasSubstr(message));
  }
}

}  // namespace
}  // namespace geartrain::cli
