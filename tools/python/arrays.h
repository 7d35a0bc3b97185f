// Moves tensors between Python and the C API without copying them. The caller holds the GIL.
#ifndef TOOLS_PYTHON_ARRAYS_H_
#define TOOLS_PYTHON_ARRAYS_H_

#include <array>
#include <cstdint>
#include <memory>

#include "dlpack/dlpack.h"
#include "geartrain/geartrain.h"
#include "nanobind/nanobind.h"

namespace geartrain::python {

// Whether the process has imported torch, which this module never does itself.
bool TorchIsImported();

// A view of a torch tensor, a NumPy array or a DLPack capsule, which must outlive it.
class BorrowedTensor {
 public:
  BorrowedTensor() = default;
  BorrowedTensor(const BorrowedTensor&) = delete;
  BorrowedTensor& operator=(const BorrowedTensor&) = delete;
  ~BorrowedTensor() { PyBuffer_Release(&buffer_); }

  // False for anything that cannot be read where it lies, unless only torch_npu can copy it.
  bool Borrow(nanobind::handle object);

  const gt_tensor& view() const { return view_; }
  bool is_torch() const { return is_torch_; }

 private:
  bool BorrowTorch(nanobind::handle tensor);
  bool BorrowNumpy(nanobind::handle array);
  bool BorrowCapsule(nanobind::handle capsule);
  bool Describe(const DLTensor& tensor);

  gt_tensor view_{};
  // Copies, since another thread may reshape the object while the GIL is released.
  std::array<int64_t, GT_MAX_RANK> shape_;
  std::array<int64_t, GT_MAX_RANK> strides_;
  Py_buffer buffer_{};
  nanobind::object copy_;  // In place of a tensor in a format of torch_npu's own.
  bool is_torch_ = false;
};

// Owns a result of gt_model_run.
struct Result {
  explicit Result(const gt_tensor& result) : tensor(result) {}
  Result(const Result&) = delete;
  Result& operator=(const Result&) = delete;
  ~Result() { gt_tensor_free(&tensor); }

  gt_tensor tensor;
  // What DLPack points at lives as long as the data.
  std::array<int64_t, GT_MAX_RANK> strides;
  DLManagedTensorVersioned versioned;
  DLManagedTensor unversioned;
};

nanobind::object ToTorch(std::unique_ptr<Result> result);
// bfloat16, which NumPy lacks, is copied to float32.
nanobind::object ToNumpy(std::unique_ptr<Result> result);

// A result on a device, for callers without torch.
class DeviceArray {
 public:
  explicit DeviceArray(std::unique_ptr<Result> result);

  nanobind::tuple shape() const;
  nanobind::tuple device() const;
  // Gives a capsule that shares the memory.
  nanobind::object Export(nanobind::handle stream, const nanobind::kwargs& options) const;

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
};

}  // namespace geartrain::python

#endif  // TOOLS_PYTHON_ARRAYS_H_
