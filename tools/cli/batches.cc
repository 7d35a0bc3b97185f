#include "tools/cli/batches.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/random.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cli {
namespace {

void CopySample(const Tensor& data, int64_t from, Tensor& batch, int64_t to) {
  const size_t elements = data.ElementCount() / data.shape[0];
  const size_t width = gt_dtype_size(data.dtype);
  char* sample = batch.data.get() + to * elements * width;
  if (!data.column_major) {
    std::memcpy(sample, data.data.get() + from * elements * width, elements * width);
    return;
  }
  for (size_t i = 0; i < elements; ++i) {
    const size_t place = RowMajorPlace(std::span(data.shape).subspan(1), i);
    std::memcpy(sample + place * width, data.data.get() + (i * data.shape[0] + from) * width,
                width);
  }
}

}  // namespace

absl::StatusOr<Batches> Batches::Create(Tensors data, Part part, std::optional<int64_t> seed) {
  Batches batches;
  batches.part_ = part;
  for (const Tensor& tensor : data) {
    if (tensor.shape.empty() || tensor.ElementCount() == 0)
      return absl::InvalidArgumentError(absl::StrCat("'", tensor.name, "' holds no samples"));
    if (tensor.shape[0] != data[0].shape[0]) {
      return absl::InvalidArgumentError(absl::StrCat("'", data[0].name, "' has ", data[0].shape[0],
                                                     " samples, but '", tensor.name, "' has ",
                                                     tensor.shape[0]));
    }
    if (part.size < 1 || tensor.shape[0] / part.count < part.size) {
      return absl::InvalidArgumentError(
          absl::StrCat(tensor.shape[0], " samples make no batch of ", part.size,
                       part.count > 1 ? absl::StrCat(" for each of ", part.count, " ranks") : ""));
    }
    Shape shape = tensor.shape;
    shape[0] = part.size;
    GT_ASSIGN_OR_RETURN(Tensor batch, AllocateTensor(tensor.name, tensor.dtype, shape));
    batches.batch_.push_back(std::move(batch));
  }
  batches.data_ = std::move(data);
  batches.seed_ = seed;
  batches.order_.resize(batches.samples());
  return batches;
}

// The standard library's shuffle differs from one version to the next.
void Batches::Shuffle(int64_t epoch) {
  epoch_ = epoch;
  std::iota(order_.begin(), order_.end(), 0);
  if (!seed_) return;
  const int64_t key = RandomBits(*seed_, -1 - epoch);
  for (int64_t i = samples() - 1; i > 0; --i)
    std::swap(order_[i], order_[static_cast<uint64_t>(RandomBits(key, i)) % (i + 1)]);
}

int64_t Batches::SizeOf(int64_t number) const {
  return std::min(size(), samples() - number % per_epoch() * size());
}

absl::Status Batches::UseRestIfPossible(const Model& model) {
  uses_rest_ = samples() % size() >= part_.count;
  if (!uses_rest_) return absl::OkStatus();
  GT_RETURN_IF_ERROR(Read(per_epoch() - 1));
  GT_ASSIGN_OR_RETURN(uses_rest_, model.Takes(InputViews(batch_)));
  return absl::OkStatus();
}

absl::Status Batches::Read(int64_t number) {
  if (number / per_epoch() != epoch_) Shuffle(number / per_epoch());
  const auto start_of = [&](int64_t part) { return SizeOf(number) * part / part_.count; };
  const int64_t first = number % per_epoch() * size() + start_of(part_.index);
  const int64_t rows = start_of(part_.index + 1) - start_of(part_.index);
  for (size_t i = 0; i < data_.size(); ++i) {
    batch_[i].shape[0] = rows;
    for (int64_t row = 0; row < rows; ++row)
      CopySample(data_[i], order_[first + row], batch_[i], row);
    if (const std::shared_ptr<MappedFile>& file = data_[i].file)
      GT_RETURN_IF_ERROR(Annotate(file->CheckUnchanged(), file->path()));
  }
  return absl::OkStatus();
}

}  // namespace geartrain::cli
