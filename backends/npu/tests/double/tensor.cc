#include "backends/npu/tests/double/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "backends/npu/tests/double/runtime.h"

namespace geartrain::doubles {
namespace {

struct TensorList {
  std::vector<const Tensor*> members;
};

int64_t ToInteger(Number x) {
  return std::isnan(x) ? 0 : static_cast<int64_t>(std::clamp<Number>(x, INT64_MIN, INT64_MAX));
}

Number LoadOne(gt_dtype dtype, const void* memory, int64_t index) {
  if (dtype == GT_I64) return static_cast<const int64_t*>(memory)[index];
  return Read(dtype, memory, index);
}

void StoreOne(gt_dtype dtype, void* memory, int64_t index, Number x) {
  if ((Only(dtype) & kIntegers) == 0) return Write(dtype, memory, index, static_cast<double>(x));
  const int64_t bits = ToInteger(x);
  const size_t bytes = gt_dtype_size(dtype);
  std::memcpy(static_cast<char*>(memory) + index * bytes, &bits, bytes);
}

}  // namespace

bool Tensor::contiguous() const {
  const Sizes packed = Packed(sizes).strides;
  for (int64_t i = 0; i < rank(); ++i)
    if (sizes[i] > 1 && strides[i] != packed[i]) return count() == 0;
  return true;
}

int Tensor::image_format() const {
  return rank() == 3 ? 47 : rank() == 4 ? 0 : rank() == 5 ? 30 : kPlainFormat;
}

Numbers Tensor::Load() const {
  Numbers numbers;
  numbers.reserve(count());
  for (const int64_t at : Offsets(*this)) numbers.push_back(LoadOne(dtype, data, offset + at));
  return numbers;
}

void Tensor::Store(const Numbers& numbers) const {
  size_t i = 0;
  for (const int64_t at : Offsets(*this)) StoreOne(dtype, data, offset + at, numbers[i++]);
}

gt_dtype FromAcl(int type) {
  constexpr std::pair<int, gt_dtype> kTypes[] = {
      {0, GT_F32}, {1, GT_F16}, {2, GT_I8},   {3, GT_I32},   {4, GT_U8},
      {6, GT_I16}, {9, GT_I64}, {11, GT_F64}, {12, GT_BOOL}, {27, GT_BF16}};
  for (const auto& [code, dtype] : kTypes)
    if (code == type) return dtype;
  Violation(absl::StrCat("the data type ", type, " is not modelled"));
}

Number Convert(gt_dtype dtype, Number number) {
  alignas(int64_t) std::byte element[sizeof(int64_t)] = {};
  StoreOne(dtype, element, 0, number);
  return LoadOne(dtype, element, 0);
}

Number Plus(gt_dtype dtype, Number a, Number b) {
  if (IsFloat(dtype)) return static_cast<double>(a) + static_cast<double>(b);
  return static_cast<int64_t>(static_cast<uint64_t>(ToInteger(a)) + ToInteger(b));
}

Number Times(gt_dtype dtype, Number a, Number b) {
  if (IsFloat(dtype)) return static_cast<double>(a) * static_cast<double>(b);
  return static_cast<int64_t>(static_cast<uint64_t>(ToInteger(a)) * ToInteger(b));
}

Sizes Offsets(const Strided& layout) {
  Sizes offsets(layout.count());
  int64_t done = 1;
  for (size_t axis = layout.sizes.size(); !offsets.empty() && axis-- > 0;) {
    for (int64_t i = done; i < done * layout.sizes[axis]; ++i)
      offsets[i] = offsets[i - done] + layout.strides[axis];
    done *= layout.sizes[axis];
  }
  return offsets;
}

std::optional<Sizes> Broadcast(const Sizes& a, const Sizes& b) {
  if (a.size() < b.size()) return Broadcast(b, a);
  Sizes sizes = a;
  auto size = sizes.end() - std::ssize(b);
  for (const int64_t other : b) {
    if (*size == 1) *size = other;
    if (*size++ != other && other != 1) return std::nullopt;
  }
  return sizes;
}

Sizes Sources(const Sizes& from, const Sizes& to) {
  Sizes strides = Strided::Packed(from).strides;
  for (size_t i = 0; i < from.size(); ++i) strides[i] *= from[i] != 1;
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return Offsets({to, strides});
}

#define CREATOR_CALL DOUBLE_CALL((Fail(0, absl::StrCat(__func__, " was made to fail")), nullptr))

EXPORT Tensor* aclCreateTensor(const int64_t* sizes, uint64_t rank, int type,
                               const int64_t* strides, int64_t offset, int format,
                               const int64_t* storage_sizes, uint64_t storage_rank, void* data) {
  CREATOR_CALL;
  const int64_t storage = Strided::Packed({storage_sizes, storage_sizes + storage_rank}).count();
  Tensor tensor = {
      Strided::Packed({sizes, sizes + rank}), FromAcl(type), format, offset, storage, data};
  if (strides != nullptr) tensor.strides.assign(strides, strides + rank);
  for (uint64_t i = 0; i < rank; ++i)
    DOUBLE_REQUIRE(sizes[i] >= 0 && tensor.strides[i] >= 0, "a size or a stride is negative");
  DOUBLE_REQUIRE(offset >= 0 && (tensor.count() == 0 || offset + tensor.span() <= storage),
                 "the view leaves its storage");
  return New(tensor);
}

EXPORT Scalar* aclCreateScalar(const void* value, int type) {
  CREATOR_CALL;
  return New(Scalar{FromAcl(type), LoadOne(FromAcl(type), value, 0)});
}

EXPORT IntArray* aclCreateIntArray(const int64_t* values, uint64_t count) {
  CREATOR_CALL;
  return New(IntArray{Sizes(values, values + count)});
}

EXPORT BoolArray* aclCreateBoolArray(const bool* values, uint64_t count) {
  CREATOR_CALL;
  return New(BoolArray{std::vector<bool>(values, values + count)});
}

EXPORT TensorList* aclCreateTensorList(const Tensor* const* members, uint64_t count) {
  CREATOR_CALL;
  return New(TensorList{{members, members + count}});
}

#define DESTROYER(Type)                             \
  EXPORT int aclDestroy##Type(const Type* handle) { \
    CANN_CALL(kInnerError);                         \
    if (handle != nullptr) Delete(handle);          \
    return 0;                                       \
  }
DESTROYER(Tensor)
DESTROYER(Scalar)
DESTROYER(IntArray)
DESTROYER(BoolArray)

EXPORT int aclDestroyTensorList(const TensorList* list) {
  CANN_CALL(kInnerError);
  for (const Tensor* member : Get(list).members) Delete(member);
  Delete(list);
  return 0;
}

EXPORT int aclSetRawTensorAddr(Tensor* tensor, void* data) {
  CANN_CALL(kInnerError);
  Get(tensor).data = data;
  return 0;
}

}  // namespace geartrain::doubles
