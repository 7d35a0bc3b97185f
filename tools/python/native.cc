// The extension module: the C API on flat lists of tensors. The package does the nesting.
#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "geartrain/geartrain.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/vector.h"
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

// Calls a function of the API that gives text through its last parameter.
template <typename Function>
nb::object FetchText(Function function) {
  char* text = nullptr;
  CallApi([&] { return function(&text); });
  const std::unique_ptr<char, decltype(&gt_text_free)> owner(text, &gt_text_free);
  return Decode(text);
}

std::vector<const char*> Strings(const nb::tuple& items) {
  std::vector<const char*> strings;
  for (nb::handle item : items) strings.push_back(nb::cast<nb::bytes>(item).c_str());
  return strings;
}

void CallProgress(void* callback, size_t done, size_t total) {
  const nb::gil_scoped_acquire locked;
  try {
    nb::handle(static_cast<PyObject*>(callback))(done, total);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("geartrain's progress callback");
  }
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
        const nb::tuple& plugin_dirs, const nb::callable& progress) {
    const std::vector<const char*> folders = Strings(plugin_dirs);
    const gt_options options = {.struct_size = sizeof(gt_options),
                                .device = device.c_str(),
                                .threads = threads,
                                .config = config.size() > 0 ? config.c_str() : nullptr,
                                .plugin_dirs = folders.data(),
                                .plugin_dir_count = folders.size(),
                                .progress = CallProgress,
                                .progress_user = progress.ptr()};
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
    return FetchText([&](char** json) { return kReport(model_, json); });
  }
  nb::object Partitions(const nb::tuple& sources, bool enclosing) const {
    const std::vector<const char*> names = Strings(sources);
    const uint32_t flags = enclosing ? GT_PARTITIONS_ENCLOSING : 0;
    return FetchText([&](char** json) {
      return gt_model_partitions(model_, names.data(), names.size(), flags, json);
    });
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

class Gears {
 public:
  explicit Gears(const nb::bytes& config) {
    const char* text = config.c_str();
    CallApi([&] { return gt_gears_create(text, &gears_); });
  }
  Gears(const Gears&) = delete;
  Gears& operator=(const Gears&) = delete;
  ~Gears() { gt_gears_free(gears_); }

  nb::object Layout(const std::vector<std::vector<int64_t>>& shapes) const {
    std::vector<gt_tensor> tensors;
    tensors.reserve(shapes.size());
    for (const std::vector<int64_t>& shape : shapes) {
      tensors.push_back(
          {.shape = shape.data(), .dtype = GT_U8, .rank = static_cast<int32_t>(shape.size())});
    }
    return FetchText(
        [&](char** json) { return gt_gears_layout(gears_, tensors.data(), tensors.size(), json); });
  }

 private:
  gt_gears* gears_ = nullptr;
};

std::vector<int64_t> SuggestGears(const std::vector<int64_t>& sizes,
                                  const std::vector<double>& counts, size_t count) {
  std::vector<int64_t> gears(sizes.size() + 1);
  CallApi([&] {
    return gt_gears_suggest(sizes.data(), counts.data(), std::min(sizes.size(), counts.size()),
                            gears.data(), &count);
  });
  gears.resize(count);
  return gears;
}

}  // namespace
}  // namespace geartrain::python

NB_MODULE(_native, module) {
  namespace nb = nanobind;
  using geartrain::python::BorrowedTensor;
  using geartrain::python::Gears;
  using geartrain::python::Model;
  using geartrain::python::Session;

  // A model that is still referenced at exit is no fault.
  nb::set_leak_warnings(false);
  module.attr("version") = gt_version();
  module.def(
      "can_borrow", [](nb::handle value) { return BorrowedTensor().Borrow(value); },
      nb::arg().none());
  nb::class_<Model>(module, "Model")
      .def(nb::init<const nb::bytes&, const nb::bytes&, int, const nb::bytes&, const nb::tuple&,
                    const nb::callable&>())
      .def("run", &Model::Run)
      .def("reset", &Model::Reset)
      .def("signature", &Model::Report<gt_model_signature>)
      .def("partitions", &Model::Partitions)
      .def("memory", &Model::Report<gt_model_memory>)
      .def("stats", &Model::Report<gt_model_stats>);
  module.def("suggest_gears", geartrain::python::SuggestGears);
  nb::class_<Gears>(module, "Gears")
      .def(nb::init<const nb::bytes&>())
      .def("layout", &Gears::Layout);
  nb::class_<Session>(module, "Session")
      .def(nb::init<const Model&>())
      .def("run", &Session::Run)
      .def("reset", &Session::Reset);
}
