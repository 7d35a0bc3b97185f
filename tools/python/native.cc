// The extension module: the C API on flat lists of tensors. The package does the nesting.
#include <cstring>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "geartrain/geartrain.h"
#include "nanobind/nanobind.h"
#include "tools/python/arrays.h"

namespace geartrain::python {
namespace {

namespace nb = nanobind;

// Messages quote names from files, which need not be valid UTF-8.
nb::object Decode(const char* text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

// Calls the C API without the GIL, and raises its error as a geartrain.Error.
template <typename Function>
void CallApi(Function function) {
  gt_status* failure = nullptr;
  {
    const nb::gil_scoped_release unlocked;
    failure = function();
  }
  if (failure == nullptr) return;
  const std::unique_ptr<gt_status, decltype(&gt_status_free)> status(failure, &gt_status_free);
  const nb::object error = nb::module_::import_("geartrain._error").attr("Error");
  PyErr_SetObject(error.ptr(), Decode(gt_status_message(status.get())).ptr());
  throw nb::python_error();
}

struct Arity {
  size_t inputs;
  size_t outputs;
};

// Calls gt_model_run or gt_session_run.
template <typename Handle>
nb::object RunCall(gt_status* (*run)(Handle*, const gt_tensor*, size_t, gt_tensor*, size_t),
                   Handle* handle, Arity arity, const nb::tuple& inputs, bool as_torch) {
  if (inputs.size() != arity.inputs) return nb::none();
  std::vector<BorrowedTensor> borrowed(inputs.size());
  std::vector<gt_tensor> views(inputs.size());
  for (size_t i = 0; i < views.size(); ++i) {
    if (!borrowed[i].Borrow(inputs[i])) return nb::none();
    views[i] = borrowed[i].view();
    as_torch = as_torch || borrowed[i].is_torch();
  }
  if (as_torch && !TorchIsImported()) throw std::logic_error("torch is not imported");

  std::vector<gt_tensor> outputs(arity.outputs);
  CallApi([&] { return run(handle, views.data(), views.size(), outputs.data(), outputs.size()); });
  // All get an owner before any conversion can fail.
  std::vector<std::unique_ptr<Result>> results;
  results.reserve(outputs.size());
  for (const gt_tensor& output : outputs) results.push_back(std::make_unique<Result>(output));
  nb::list converted;
  for (auto& result : results) {
    converted.append(as_torch ? ToTorch(std::move(result)) : ToNumpy(std::move(result)));
  }
  return converted;
}

class Model {
 public:
  Model(const nb::bytes& path, const nb::bytes& device, int threads, const nb::bytes& config,
        const nb::tuple& plugin_dirs) {
    std::vector<const char*> folders;
    for (nb::handle folder : plugin_dirs) folders.push_back(nb::cast<nb::bytes>(folder).c_str());
    const gt_options options = {.struct_size = sizeof(gt_options),
                                .device = device.c_str(),
                                .threads = threads,
                                .config = config.size() > 0 ? config.c_str() : nullptr,
                                .plugin_dirs = folders.data(),
                                .plugin_dir_count = folders.size()};
    const char* file = path.c_str();
    CallApi([&] { return gt_model_load(file, &options, &model_); });
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() { gt_model_free(model_); }

  gt_model* get() const { return model_; }
  Arity arity() const { return {gt_model_input_count(model_), gt_model_output_count(model_)}; }

  nb::object Run(const nb::tuple& inputs, bool as_torch) {
    return RunCall(gt_model_run, model_, arity(), inputs, as_torch);
  }
  void Reset() {
    CallApi([&] { return gt_model_reset(model_); });
  }

  template <gt_status* (*kReport)(const gt_model*, char**)>
  nb::object Report() const {
    char* json = nullptr;
    CallApi([&] { return kReport(model_, &json); });
    const std::unique_ptr<char, decltype(&gt_text_free)> owner(json, &gt_text_free);
    return Decode(json);
  }

 private:
  gt_model* model_ = nullptr;
};

class Session {
 public:
  explicit Session(const Model& model) : arity_(model.arity()) {
    CallApi([&] { return gt_session_create(model.get(), &session_); });
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { gt_session_free(session_); }

  nb::object Run(const nb::tuple& inputs, bool as_torch) {
    return RunCall(gt_session_run, session_, arity_, inputs, as_torch);
  }
  void Reset() {
    CallApi([&] { return gt_session_reset(session_); });
  }

 private:
  Arity arity_;
  gt_session* session_ = nullptr;
};

}  // namespace
}  // namespace geartrain::python

NB_MODULE(_native, module) {
  namespace nb = nanobind;
  using geartrain::python::BorrowedTensor;
  using geartrain::python::Model;
  using geartrain::python::Session;

  // A model that is still referenced at exit is no fault.
  nb::set_leak_warnings(false);
  module.attr("version") = gt_version();
  module.def(
      "can_borrow", [](nb::handle value) { return BorrowedTensor().Borrow(value); },
      nb::arg().none());
  nb::class_<Model>(module, "Model")
      .def(nb::init<const nb::bytes&, const nb::bytes&, int, const nb::bytes&, const nb::tuple&>())
      .def("run", &Model::Run)
      .def("reset", &Model::Reset)
      .def("signature", &Model::Report<gt_model_signature>)
      .def("memory", &Model::Report<gt_model_memory>)
      .def("stats", &Model::Report<gt_model_stats>);
  nb::class_<Session>(module, "Session")
      .def(nb::init<const Model&>())
      .def("run", &Session::Run)
      .def("reset", &Session::Reset);
}
