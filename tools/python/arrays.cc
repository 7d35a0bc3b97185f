#include "tools/python/arrays.h"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "nanobind/ndarray.h"

namespace geartrain::python {
namespace {

namespace nb = nanobind;

constexpr const char* kCapsuleName = "dltensor";
constexpr int32_t kNpu = kDLExtDev;
constexpr int kPlainNpuFormat = 2;

uint8_t DlpackCode(const gt_dtype_info& row) {
  switch (row.kind) {
    case GT_KIND_FLOAT:
      return row.dtype == GT_BF16 ? kDLBfloat : kDLFloat;
    case GT_KIND_SIGNED:
      return kDLInt;
    case GT_KIND_UNSIGNED:
      return kDLUInt;
    case GT_KIND_BOOL:
      return kDLBool;
    default:
      return kDLOpaqueHandle;
  }
}

// Gives 0 where there is no such dtype.
gt_dtype TypeOf(uint8_t code, size_t bits) {
  for (const gt_dtype_info* row = gt_dtypes(); row->dtype != 0; ++row) {
    if (DlpackCode(*row) == code && std::cmp_equal(row->size * 8, bits)) return row->dtype;
  }
  return 0;
}

// Formats with a byte order are not native, or not aligned.
uint8_t CodeOfBufferFormat(std::string_view format) {
  if (format.size() != 1) return kDLOpaqueHandle;
  if (format == "?") return kDLBool;
  if (format.find_first_of("BHILQ") == 0) return kDLUInt;
  if (format.find_first_of("bhilq") == 0) return kDLInt;
  return format.find_first_of("efd") == 0 ? kDLFloat : kDLOpaqueHandle;
}

// An attribute of a module that is already imported; null otherwise. The reference is never
// dropped, so that no destructor runs after the interpreter has gone.
nb::handle FindImported(const char* module_name, const char* attribute) {
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), module_name);
  if (!module.is_valid() || !nb::hasattr(module, attribute)) return {};
  return nb::getattr(module, attribute).release();
}

struct Torch {
  nb::handle tensor_type, is_neg;
  // PyTorch's table of C functions. Releases that lack it exchange capsules, at 1 us a call more.
  const DLPackExchangeAPI* exchange = nullptr;
  nb::handle to_capsule, from_capsule;
};

const DLPackExchangeAPI* FindExchangeTable(nb::handle type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kName)) return nullptr;
  const auto* table = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  const bool usable = table->header.version.major == DLPACK_MAJOR_VERSION &&
                      table->dltensor_from_py_object_no_sync != nullptr;
  return usable ? table : nullptr;
}

const Torch* FindTorch() {
  static Torch torch;  // Guarded by the GIL.
  if (torch.tensor_type.is_valid()) return &torch;
  const nb::handle type = FindImported("torch", "Tensor");
  if (!type.is_valid()) return nullptr;
  torch = {.tensor_type = type,
           .is_neg = nb::getattr(type, "is_neg").release(),
           .exchange = FindExchangeTable(type),
           .to_capsule = FindImported("torch._C", "_to_dlpack"),
           .from_capsule = FindImported("torch._C", "_from_dlpack")};
  return &torch;
}

// Where torch is putting its work on the tensor's device.
void* CurrentStream(const Torch& torch, nb::handle tensor, const gt_tensor& view) {
  void* stream = nullptr;
  if (torch.exchange != nullptr && view.device_type == kDLCUDA) {
    if (torch.exchange->current_work_stream(kDLCUDA, view.device_index, &stream) != 0)
      throw nb::python_error();
    return stream;
  }
  const nb::object kind = tensor.attr("device").attr("type");
  const nb::object current =
      nb::getattr(nb::module_::import_("torch"), kind).attr("current_stream")(view.device_index);
  return PyLong_AsVoidPtr(nb::getattr(current, kind + nb::str("_stream")).ptr());
}

// torch_npu may keep a tensor that looks contiguous in tiles, which DLPack cannot express.
bool HasPrivateNpuFormat(nb::handle tensor) {
  const nb::object get_format = nb::steal(FindImported("torch_npu", "get_npu_format"));
  if (!get_format.is_valid()) return false;
  constexpr int kRowMajorFormats[] = {0, 1, kPlainNpuFormat, 30};  // NCHW, NHWC, ND and NCDHW.
  return std::ranges::count(kRowMajorFormats, nb::cast<int>(nb::int_(get_format(tensor)))) == 0;
}

bool IsInstance(nb::handle object, nb::handle type) {
  return type.is_valid() &&
         PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr()));
}

bool IsNumpyArray(nb::handle object) {
  static nb::handle type;  // Guarded by the GIL.
  if (!type.is_valid()) type = FindImported("numpy", "ndarray");
  return IsInstance(object, type);
}

// NumPy has no bfloat16 of its own, and ml_dtypes' has no format in the buffer protocol.
nb::object BitsIfBfloat16(nb::handle array) {
  const nb::object type = nb::steal(FindImported("ml_dtypes", "bfloat16"));
  if (!type.is_valid() || !array.attr("dtype").equal(type)) return {};
  return array.attr("view")("uint16");
}

// A float32 holds every bfloat16 exactly.
nb::object WidenedArray(const gt_tensor& tensor) {
  std::array<size_t, GT_MAX_RANK> shape;
  size_t count = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    shape[axis] = tensor.shape[axis];
    count *= shape[axis];
  }
  auto values = std::make_unique<std::vector<float>>(std::max<size_t>(count, 1));
  float* data = values->data();
  const auto* bits = static_cast<const uint16_t*>(tensor.data);
  for (size_t i = 0; i < count; ++i) data[i] = std::bit_cast<float>(uint32_t{bits[i]} << 16);
  const nb::capsule owner(
      values.release(), [](void* self) noexcept { delete static_cast<std::vector<float>*>(self); });
  return nb::ndarray<nb::numpy, float>(data, tensor.rank, shape.data(), owner).cast();
}

DLTensor DescribeResult(Result& result) {
  const gt_tensor& tensor = result.tensor;
  int64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    result.strides[axis] = std::exchange(stride, stride * std::max<int64_t>(tensor.shape[axis], 1));
  }
  const auto bits = static_cast<uint8_t>(gt_dtype_size(tensor.dtype) * 8);
  return {
      .data = tensor.data,
      .device = {tensor.device_type != 0 ? static_cast<DLDeviceType>(tensor.device_type) : kDLCPU,
                 tensor.device_index},
      .ndim = tensor.rank,
      .dtype = {DlpackCode(*gt_dtype_row(tensor.dtype)), bits, 1},
      .shape = const_cast<int64_t*>(tensor.shape),
      .strides = result.strides.data()};
}

template <typename Managed>
Managed* HandOver(std::unique_ptr<Result> result, Managed Result::* member) {
  Managed& managed = (*result).*member = {};
  managed.dl_tensor = DescribeResult(*result);
  managed.deleter = [](Managed* self) { delete static_cast<Result*>(self->manager_ctx); };
  managed.manager_ctx = result.release();
  return &managed;
}

}  // namespace

bool TorchIsImported() { return FindTorch() != nullptr; }

bool BorrowedTensor::Borrow(nb::handle object) {
  const Torch* torch = FindTorch();
  is_torch_ = torch != nullptr && IsInstance(object, torch->tensor_type);
  if (!(is_torch_ ? BorrowTorch(object) : BorrowNumpy(object) || BorrowCapsule(object)))
    return false;
  view_.shape = shape_.data();
  // Fake tensors and wrapper subclasses have a shape but no memory.
  const bool empty = std::count(view_.shape, view_.shape + view_.rank, 0) > 0;
  return view_.dtype != 0 && (empty || view_.data != nullptr) &&
         reinterpret_cast<uintptr_t>(view_.data) % gt_dtype_size(view_.dtype) == 0;
}

bool BorrowedTensor::BorrowTorch(nb::handle tensor) {
  const Torch& torch = *FindTorch();
  try {
    // DLPack drops the flag that says the values in memory are to be negated.
    if (torch.is_neg(tensor).is(Py_True)) return false;
    if (torch.exchange == nullptr) {
      if (!BorrowCapsule(torch.to_capsule(tensor))) return false;
    } else {
      DLTensor described;
      if (torch.exchange->dltensor_from_py_object_no_sync(tensor.ptr(), &described) != 0) {
        throw nb::python_error();
      }
      if (!Describe(described)) return false;
    }
    if (view_.device_type == 0) return true;
    if (!tensor.attr("is_contiguous")().is(Py_True)) return false;
    if (view_.device_type == kNpu && HasPrivateNpuFormat(tensor)) {
      if (copy_.is_valid()) return false;
      copy_ = nb::module_::import_("torch_npu").attr("npu_format_cast")(tensor, kPlainNpuFormat);
      // A change to the copy would be lost.
      view_.flags = GT_TENSOR_READ_ONLY;
      return BorrowTorch(copy_);
    }
    view_.stream = CurrentStream(torch, tensor, view_);
    return true;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return false;
  }
}

bool BorrowedTensor::BorrowCapsule(nb::handle capsule) {
  return PyCapsule_IsValid(capsule.ptr(), kCapsuleName) &&
         Describe(static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName))
                      ->dl_tensor);
}

bool BorrowedTensor::Describe(const DLTensor& tensor) {
  if (tensor.ndim > GT_MAX_RANK || tensor.dtype.lanes != 1) return false;
  if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost) {
    view_.device_type = tensor.device.device_type;
    view_.device_index = tensor.device.device_id;
  }
  if (tensor.data != nullptr) view_.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  view_.dtype = TypeOf(tensor.dtype.code, tensor.dtype.bits);
  view_.rank = tensor.ndim;
  std::copy_n(tensor.shape, tensor.ndim, shape_.begin());
  if (tensor.strides != nullptr) {
    std::copy_n(tensor.strides, tensor.ndim, strides_.begin());
    view_.strides = strides_.data();
  }
  return true;
}

// The buffer protocol, unlike DLPack, gives read-only arrays in every release of NumPy.
bool BorrowedTensor::BorrowNumpy(nb::handle array) {
  if (!IsNumpyArray(array)) return false;
  if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    const nb::object bits = BitsIfBfloat16(array);
    if (!bits.is_valid() || !BorrowNumpy(bits)) return false;
    view_.dtype = GT_BF16;
    return true;
  }
  if (buffer_.ndim > GT_MAX_RANK) return false;
  view_ = {.data = buffer_.buf,
           .strides = strides_.data(),
           .dtype = TypeOf(CodeOfBufferFormat(buffer_.format), buffer_.itemsize * 8),
           .rank = buffer_.ndim,
           .flags = buffer_.readonly ? uint32_t{GT_TENSOR_READ_ONLY} : 0};
  for (int axis = 0; axis < buffer_.ndim; ++axis) {
    if (view_.dtype == 0 || buffer_.strides[axis] % buffer_.itemsize != 0) return false;
    shape_[axis] = buffer_.shape[axis];
    strides_[axis] = buffer_.strides[axis] / buffer_.itemsize;
  }
  return true;
}

nb::object ToTorch(std::unique_ptr<Result> result) {
  const Torch& torch = *FindTorch();
  const auto through_capsule = [&](nb::handle import) {
    return import(nb::capsule(HandOver(std::move(result), &Result::unversioned), kCapsuleName));
  };
  if (result->tensor.device_type == kNpu) {
    // torch_npu takes every storage on its device for one of its own class, which is larger.
    const nb::object import = nb::steal(FindImported("torch_npu._C", "_npu_from_dlpack"));
    if (!import.is_valid())
      throw std::runtime_error("torch tensors on an NPU need a torch_npu that has DLPack");
    return through_capsule(import);
  }
  if (torch.exchange == nullptr) return through_capsule(torch.from_capsule);
  DLManagedTensorVersioned* managed = HandOver(std::move(result), &Result::versioned);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  void* tensor = nullptr;
  if (torch.exchange->managed_tensor_to_py_object_no_sync(managed, &tensor) != 0) {
    throw nb::python_error();
  }
  return nb::steal(static_cast<PyObject*>(tensor));
}

nb::object ToNumpy(std::unique_ptr<Result> result) {
  if (result->tensor.dtype == GT_BF16) return WidenedArray(result->tensor);
  const DLTensor tensor = DescribeResult(*result);
  std::array<size_t, GT_MAX_RANK> shape;
  std::copy_n(tensor.shape, tensor.ndim, shape.begin());
  const nb::capsule owner(result.release(),
                          [](void* self) noexcept { delete static_cast<Result*>(self); });
  const gt_dtype_info& row = *gt_dtype_row(TypeOf(tensor.dtype.code, tensor.dtype.bits));
  nb::object array =
      nb::ndarray<nb::numpy>(tensor.data, tensor.ndim, shape.data(), owner, tensor.strides,
                             {tensor.dtype.code, tensor.dtype.bits, 1})
          .cast();
  // 64-bit integers arrive as C's long long, whose elements are not instances of numpy.int64.
  return row.size == 8 && row.kind != GT_KIND_FLOAT ? array.attr("view")(row.name) : array;
}

struct DeviceArray::Shared {
  ~Shared() {
    result.reset();
    // Only giving the memory back waits for that stream.
    if (read_on_another_stream) gt_device_empty_cache();
  }

  std::unique_ptr<Result> result;
  bool read_on_another_stream = false;
};

DeviceArray::DeviceArray(std::unique_ptr<Result> result) : shared_(std::make_shared<Shared>()) {
  shared_->result = std::move(result);
}

nb::tuple DeviceArray::shape() const {
  const gt_tensor& tensor = shared_->result->tensor;
  nb::list sizes;
  for (int axis = 0; axis < tensor.rank; ++axis) sizes.append(tensor.shape[axis]);
  return nb::tuple(sizes);
}

nb::tuple DeviceArray::device() const {
  return nb::make_tuple(shared_->result->tensor.device_type, shared_->result->tensor.device_index);
}

nb::object DeviceArray::Export(nb::handle stream, const nb::kwargs& options) const {
  const nb::object wanted = options.attr("get")("dl_device");
  if (options.attr("get")("copy").is(Py_True) || !(wanted.is_none() || wanted.equal(device())))
    throw nb::buffer_error("a DeviceArray is only shared, never copied");
  // DLPack calls the default stream None or 1.
  if (!stream.is_none() && !stream.equal(nb::int_(1))) shared_->read_on_another_stream = true;
  struct Exported {
    DLManagedTensor managed;
    std::shared_ptr<Shared> shared;
  };
  auto* exported = new Exported{{.dl_tensor = DescribeResult(*shared_->result)}, shared_};
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Exported*>(self->manager_ctx);
  };
  // A consumer renames the capsule.
  return nb::steal(PyCapsule_New(&exported->managed, kCapsuleName, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, kCapsuleName)) return;
    auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kCapsuleName));
    managed->deleter(managed);
  }));
}

}  // namespace geartrain::python
