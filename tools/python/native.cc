// The extension module: the C API on flat lists of tensors. The package does the nesting.
#include <algorithm>
#include <cstring>
#include <deque>
#include <exception>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "geartrain/geartrain.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/vector.h"
#include "tools/python/arrays.h"
#include "tools/python/interrupts.h"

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
  std::unique_ptr<gt_status, decltype(&gt_status_free)> status(nullptr, &gt_status_free);
  for (bool again = true; again;) {
    Interrupts interrupts;
    {
      const nb::gil_scoped_release unlocked;
      status.reset(function());
    }
    if (status == nullptr) return interrupts.Postpone();
    again = interrupts.Handle() && gt_status_code(status.get()) == GT_CANCELLED;
  }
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
    if (!error.matches(PyExc_Exception)) return Interrupts::EndCallWith(std::move(error));
    error.discard_as_unraisable("geartrain's progress callback");
  }
}

struct Arity {
  size_t inputs;
  size_t outputs;
};

// The caller's tensors as the API takes them.
class Inputs {
 public:
  // Stops at the first that cannot be borrowed.
  explicit Inputs(const nb::tuple& tensors) : borrowed_(tensors.size()) {
    for (size_t i = 0; i < tensors.size() && borrowed_[i].Borrow(tensors[i]); ++i)
      views_.push_back(borrowed_[i].view());
  }

  bool Are(size_t count) const { return borrowed_.size() == count && views_.size() == count; }
  const gt_tensor* data() const { return views_.data(); }
  bool has_torch() const { return std::ranges::any_of(borrowed_, &BorrowedTensor::is_torch); }

 private:
  std::vector<BorrowedTensor> borrowed_;
  std::vector<gt_tensor> views_;
};

using Results = std::vector<std::unique_ptr<Result>>;

// All get an owner before any conversion can fail.
Results Own(const std::vector<gt_tensor>& outputs) {
  Results results;
  results.reserve(outputs.size());
  for (const gt_tensor& output : outputs) results.push_back(std::make_unique<Result>(output));
  return results;
}

nb::list ToArrays(Results results, bool as_torch) {
  nb::list converted;
  for (auto& result : results) {
    if (!as_torch && result->tensor.device_type != 0) {
      converted.append(DeviceArray(std::move(result)));
    } else {
      converted.append(as_torch ? ToTorch(std::move(result)) : ToNumpy(std::move(result)));
    }
  }
  return converted;
}

// Calls a function like gt_model_run.
template <typename Handle>
nb::object RunCall(gt_status* (*run)(Handle*, const gt_tensor*, size_t, gt_tensor*, size_t),
                   Handle* handle, Arity arity, const nb::tuple& tensors, bool as_torch) {
  const Inputs inputs(tensors);
  if (!inputs.Are(arity.inputs)) return nb::none();
  as_torch = as_torch || inputs.has_torch();
  if (as_torch && !TorchIsImported()) throw std::logic_error("torch is not imported");

  std::vector<gt_tensor> outputs(arity.outputs);
  CallApi([&] { return run(handle, inputs.data(), arity.inputs, outputs.data(), outputs.size()); });
  return ToArrays(Own(outputs), as_torch);
}

// The arguments must outlive it. `configs` is a configuration and its overrides.
class Options {
 public:
  Options(const nb::bytes& device, int threads, const nb::tuple& configs,
          const nb::tuple& plugin_dirs)
      : folders_(Strings(plugin_dirs)),
        table_{.struct_size = sizeof(gt_options),
               .device = device.c_str(),
               .threads = threads,
               .config = nb::cast<nb::bytes>(configs[0]).c_str(),
               .plugin_dirs = folders_.data(),
               .plugin_dir_count = folders_.size(),
               .config_overrides = nb::cast<nb::bytes>(configs[1]).c_str()} {}

  gt_options* get() { return &table_; }

 private:
  std::vector<const char*> folders_;
  gt_options table_;
};

// Calls gt_model_load, gt_package_load or gt_trainer_create.
template <typename Handle>
Handle* Load(gt_status* (*load)(const char*, const gt_options*, Handle**), const nb::bytes& path,
             const nb::bytes& device, int threads, const nb::tuple& configs,
             const nb::tuple& plugin_dirs, const nb::callable& progress) {
  Options options(device, threads, configs, plugin_dirs);
  options.get()->progress = CallProgress;
  options.get()->progress_user = progress.ptr();
  const char* file = path.c_str();
  Handle* handle = nullptr;
  CallApi([&] { return load(file, options.get(), &handle); });
  return handle;
}

nb::object Pack(const nb::bytes& path, const nb::bytes& output, const nb::bytes& device,
                int threads, const nb::tuple& configs, const nb::tuple& plugin_dirs) {
  Options options(device, threads, configs, plugin_dirs);
  const char* from = path.c_str();
  const char* to = output.c_str();
  return FetchText([&](char** json) { return gt_pack(from, options.get(), to, json); });
}

class Model {
 public:
  Model(const nb::bytes& path, const nb::bytes& device, int threads, const nb::tuple& configs,
        const nb::tuple& plugin_dirs, const nb::callable& progress)
      : model_(Load(gt_model_load, path, device, threads, configs, plugin_dirs, progress)) {}
  explicit Model(gt_model* model) : model_(model) {}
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

class Package {
 public:
  Package(const nb::bytes& path, const nb::bytes& device, int threads, const nb::tuple& configs,
          const nb::tuple& plugin_dirs, const nb::callable& progress)
      : package_(Load(gt_package_load, path, device, threads, configs, plugin_dirs, progress)) {}
  Package(const Package&) = delete;
  Package& operator=(const Package&) = delete;
  ~Package() { gt_package_free(package_); }

  nb::list Names() const {
    nb::list names;
    for (size_t i = 0; i < gt_package_program_count(package_); ++i)
      names.append(nb::bytes(gt_package_program_name(package_, i)));
    return names;
  }
  Model* Program(const nb::bytes& name) const {
    const char* program = name.c_str();
    gt_model* model = nullptr;
    CallApi([&] { return gt_package_model(package_, program, &model); });
    return new Model(model);
  }
  nb::object Memory() const {
    return FetchText([&](char** json) { return gt_package_memory(package_, json); });
  }

 private:
  gt_package* package_;
};

class Session {
 public:
  explicit Session(const Model& model) : arity_(model.arity()) {
    CallApi([&] { return gt_session_create(model.get(), &session_); });
  }
  Session(gt_session* original, Arity arity) : arity_(arity) {
    CallApi([&] { return gt_session_copy(original, &session_); });
  }
  Session(gt_session* sibling, const char* program, Arity arity) : arity_(arity) {
    CallApi([&] { return gt_session_for_program(sibling, program, &session_); });
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { gt_session_free(session_); }

  gt_session* get() const { return session_; }
  Session* Copy() const { return new Session(session_, arity_); }
  Session* ForProgram(const Model& model, const nb::bytes& name) const {
    return new Session(session_, name.c_str(), model.arity());
  }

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

// One of the calls of RunMany.
struct ListedCall {
  gt_session* session;
  Inputs inputs;
  bool as_torch;
  std::vector<gt_tensor> outputs;
  Results results;
  std::unique_ptr<gt_status, decltype(&gt_status_free)> failure{nullptr, &gt_status_free};
};

// Runs those that are left, and keeps in the list those that were cancelled, so that only they are
// made again. It gives the status of one of those.
gt_status* RunLeftCalls(const Model& model, std::vector<ListedCall*>& left) {
  const Arity arity = model.arity();
  std::vector<gt_call> calls;
  calls.reserve(left.size());
  for (ListedCall* call : left)
    calls.push_back(
        {call->session, call->inputs.data(), arity.inputs, call->outputs.data(), arity.outputs});
  if (gt_status* status = gt_model_run_many(model.get(), calls.data(), calls.size())) return status;
  for (size_t i = 0; i < calls.size(); ++i) left[i]->failure.reset(calls[i].status);
  for (ListedCall* call : left) {
    if (call->failure == nullptr) call->results = Own(call->outputs);
  }
  std::erase_if(left, [](const ListedCall* call) {
    return call->failure == nullptr || gt_status_code(call->failure.get()) != GT_CANCELLED;
  });
  return left.empty() ? nullptr : left[0]->failure.release();
}

// Each call is (session or None, inputs that can be borrowed, as_torch). Its outcome is the list of
// its outputs, or the message of its error. If an interrupt is raised, those that did not run have
// None.
void RunMany(const Model& model, const nb::list& given, nb::list outcomes) {
  std::deque<ListedCall> calls;
  std::vector<ListedCall*> left;
  for (const nb::handle item : given) {
    const nb::object session = item[0];
    ListedCall& call =
        calls.emplace_back(session.is_none() ? nullptr : nb::cast<const Session&>(session).get(),
                           Inputs(nb::cast<nb::tuple>(item[1])), nb::cast<bool>(item[2]),
                           std::vector<gt_tensor>(model.arity().outputs));
    if (!call.inputs.Are(model.arity().inputs)) throw std::logic_error("an input cannot be read");
    left.push_back(&call);
  }
  std::exception_ptr interrupt;
  try {
    CallApi([&] { return RunLeftCalls(model, left); });
  } catch (const nb::python_error&) {
    interrupt = std::current_exception();
  }
  auto next_left = left.begin();
  for (ListedCall& call : calls) {
    if (next_left != left.end() && *next_left == &call) {
      ++next_left;
      outcomes.append(nb::none());
    } else if (call.failure != nullptr) {
      outcomes.append(Decode(gt_status_message(call.failure.get())));
    } else {
      outcomes.append(ToArrays(std::move(call.results), call.as_torch || call.inputs.has_torch()));
    }
  }
  if (interrupt) std::rethrow_exception(interrupt);
}

class Trainer {
 public:
  Trainer(const nb::bytes& path, const nb::bytes& device, int threads, const nb::tuple& configs,
          const nb::tuple& plugin_dirs, const nb::callable& progress)
      : trainer_(Load(gt_trainer_create, path, device, threads, configs, plugin_dirs, progress)),
        model_(gt_trainer_model(trainer_)) {}
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer() { gt_trainer_free(trainer_); }

  nb::object Step(const nb::tuple& tensors, bool /*as_torch*/) {
    const Inputs inputs(tensors);
    const size_t count = gt_model_input_count(model_);
    if (!inputs.Are(count)) return nb::none();
    gt_training_step step = {.struct_size = sizeof(step)};
    CallApi([&] { return gt_trainer_step(trainer_, inputs.data(), count, &step); });
    return nb::list(nb::make_tuple(step.loss, step.gradient_norm, step.learning_rate, step.updates,
                                   step.outcome == GT_STEP_UPDATED,
                                   step.outcome == GT_STEP_SKIPPED));
  }
  nb::object Gradients(const nb::tuple& inputs, bool as_torch) {
    const Arity arity = {gt_model_input_count(model_), gt_model_output_count(model_)};
    return RunCall(gt_trainer_gradients, trainer_, arity, inputs, as_torch);
  }
  void SetLearningRate(int32_t group, double rate) {
    CallApi([&] { return gt_trainer_set_learning_rate(trainer_, group, rate); });
  }

  nb::object GetWeight(const nb::bytes& key, bool as_torch) const {
    const char* name = key.c_str();
    gt_tensor weight = {};
    CallApi([&] { return gt_trainer_get_weight(trainer_, name, &weight); });
    auto result = std::make_unique<Result>(weight);
    return as_torch ? ToTorch(std::move(result)) : ToNumpy(std::move(result));
  }
  void SetWeight(const nb::bytes& key, nb::handle value) {
    const char* name = key.c_str();
    BorrowedTensor weight;
    if (!weight.Borrow(value)) throw std::logic_error("the weight cannot be read");
    CallApi([&] { return gt_trainer_set_weight(trainer_, name, &weight.view()); });
  }

  bool Claim(const nb::bytes& folder) {
    const char* path = folder.c_str();
    int32_t has_checkpoint = 0;
    CallApi([&] { return gt_trainer_claim(trainer_, path, &has_checkpoint); });
    return has_checkpoint != 0;
  }
  void Save(const nb::bytes& folder, const nb::bytes& position, bool trained_only,
            bool background) const {
    const char* path = folder.c_str();
    const char* json = position.c_str();
    const uint32_t flags =
        (trained_only ? GT_SAVE_TRAINED_ONLY : 0) | (background ? GT_SAVE_IN_BACKGROUND : 0);
    CallApi([&] { return gt_trainer_save_with(trainer_, path, json, flags); });
  }
  void FinishSave() const {
    CallApi([&] { return gt_trainer_finish_save(trainer_); });
  }
  Model* Evaluator(const nb::bytes& path, const nb::bytes& prefix, const nb::bytes& config) const {
    const char* file = path.c_str();
    const char* lead = prefix.c_str();
    const char* text = config.c_str();
    gt_model* model = nullptr;
    CallApi([&] { return gt_trainer_evaluator(trainer_, file, lead, text, &model); });
    return new Model(model);
  }
  nb::object Resume(const nb::bytes& folder) {
    const char* path = folder.c_str();
    return FetchText([&](char** json) { return gt_trainer_load(trainer_, path, json); });
  }

  nb::object Describe() const {
    return FetchText([&](char** json) { return gt_trainer_describe(trainer_, json); });
  }
  template <gt_status* (*kReport)(const gt_model*, char**)>
  nb::object Report() const {
    return FetchText([&](char** json) { return kReport(model_, json); });
  }

 private:
  gt_trainer* trainer_;
  gt_model* model_;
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

void SetMpi(const nb::bytes& key, const nb::bytes& json) {
  const char* name = key.c_str();
  const char* value = json.c_str();
  CallApi([&] { return gt_mpi_set(name, value); });
}

nb::object GetMpi(const nb::bytes& key) {
  const char* name = key.c_str();
  return FetchText([&](char** json) { return gt_mpi_get(name, json); });
}

nb::tuple FindDevice(const nb::bytes& device) {
  const gt_options options = {.struct_size = sizeof(gt_options), .device = device.c_str()};
  int32_t count = 0;
  CallApi([&] { return gt_device_count(&options, &count); });
  return nb::make_tuple(FetchText([&](char** name) { return gt_device_current(&options, name); }),
                        count);
}

nb::tuple Placement() {
  gt_placement place = {.struct_size = sizeof(place)};
  gt_ranks_placement(&place);
  return nb::make_tuple(place.rank, place.rank_count, place.local_rank, place.local_rank_count);
}

std::vector<double> SumOverRanks(std::vector<double> numbers) {
  CallApi([&] { return gt_ranks_sum(numbers.data(), numbers.size()); });
  return numbers;
}

}  // namespace
}  // namespace geartrain::python

NB_MODULE(_native, module) {
  namespace nb = nanobind;
  using geartrain::python::BorrowedTensor;
  using geartrain::python::DeviceArray;
  using geartrain::python::Gears;
  using geartrain::python::Model;
  using geartrain::python::Package;
  using geartrain::python::Session;
  using geartrain::python::Trainer;
  using Loading = nb::init<const nb::bytes&, const nb::bytes&, int, const nb::tuple&,
                           const nb::tuple&, const nb::callable&>;

  // A model that is still referenced at exit is no fault.
  nb::set_leak_warnings(false);
  geartrain::python::Interrupts::SetUp();
  module.attr("version") = gt_version();
  module.def(
      "can_borrow", [](nb::handle value) { return BorrowedTensor().Borrow(value); },
      nb::arg().none());
  nb::class_<Model>(module, "Model")
      .def(Loading())
      .def("run", &Model::Run)
      .def("run_many", geartrain::python::RunMany)
      .def("reset", &Model::Reset)
      .def("signature", &Model::Report<gt_model_signature>)
      .def("partitions", &Model::Partitions)
      .def("memory", &Model::Report<gt_model_memory>)
      .def("stats", &Model::Report<gt_model_stats>);
  nb::class_<Package>(module, "Package")
      .def(Loading())
      .def("names", &Package::Names)
      .def("model", &Package::Program, nb::rv_policy::take_ownership)
      .def("memory", &Package::Memory);
  nb::class_<Trainer>(module, "Trainer")
      .def(Loading())
      .def("step", &Trainer::Step)
      .def("gradients", &Trainer::Gradients)
      .def("set_learning_rate", &Trainer::SetLearningRate)
      .def("get_weight", &Trainer::GetWeight)
      .def("set_weight", &Trainer::SetWeight)
      .def("evaluator", &Trainer::Evaluator, nb::rv_policy::take_ownership)
      .def("claim", &Trainer::Claim)
      .def("save", &Trainer::Save)
      .def("finish_save", &Trainer::FinishSave)
      .def("load", &Trainer::Resume)
      .def("describe", &Trainer::Describe)
      .def("signature", &Trainer::Report<gt_model_signature>)
      .def("memory", &Trainer::Report<gt_model_memory>)
      .def("stats", &Trainer::Report<gt_model_stats>);
  nb::class_<DeviceArray>(module, "DeviceArray")
      .def_prop_ro("shape", &DeviceArray::shape)
      .def("__dlpack_device__", &DeviceArray::device)
      .def("__dlpack__", &DeviceArray::Export, nb::kw_only(), nb::arg("stream").none() = nb::none(),
           nb::arg("options"));
  module.def("pack", geartrain::python::Pack);
  module.def("find_device", geartrain::python::FindDevice);
  module.def("empty_cache", gt_device_empty_cache, nb::call_guard<nb::gil_scoped_release>());
  module.def("suggest_gears", geartrain::python::SuggestGears);
  module.def("set_mpi", geartrain::python::SetMpi);
  module.def("get_mpi", geartrain::python::GetMpi);
  module.def("placement", geartrain::python::Placement);
  module.def("sum_over_ranks", geartrain::python::SumOverRanks);
  module.def("log", [](gt_log_level level, const nb::bytes& file, int line, const nb::bytes& text) {
    gt_log_rank0(level, file.c_str(), line, text.c_str());
  });
  nb::class_<Gears>(module, "Gears")
      .def(nb::init<const nb::bytes&>())
      .def("layout", &Gears::Layout);
  nb::class_<Session>(module, "Session")
      .def(nb::init<const Model&>())
      .def("copy", &Session::Copy, nb::rv_policy::take_ownership)
      .def("for_program", &Session::ForProgram, nb::rv_policy::take_ownership)
      .def("run", &Session::Run)
      .def("reset", &Session::Reset);
}
