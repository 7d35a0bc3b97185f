// The base classes of plugins, and the macros that register them:
//
//   class CountOps : public geartrain::sdk::Pass {
//    public:
//     static constexpr char kName[] = "count_ops";
//     Status Run(Graph graph, Config config) override;
//   };
//   GEARTRAIN_REGISTER_PASS(CountOps);
//
// kName must be the name in the plugin's manifest, or for an operator one of its `operators`.
#ifndef GEARTRAIN_SDK_PLUGIN_H_
#define GEARTRAIN_SDK_PLUGIN_H_

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "geartrain/plugin_abi.h"
#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/config.h"
#include "geartrain/sdk/context.h"
#include "geartrain/sdk/graph.h"
#include "geartrain/sdk/status.h"
#include "geartrain/sdk/step.h"

namespace geartrain::sdk {

// A new object is made for every run.
class Pass {
 public:
  virtual ~Pass() = default;
  virtual Status Run(Graph graph, Config config) = 0;

  // What the host calls.
  Status RunIn(Graph graph, Context context) {
    context_ = context;
    return Run(graph, context.config());
  }

 protected:
  // Valid during Run.
  Context context() const { return context_; }

 private:
  Context context_{nullptr};
};

// A new object is made for every file.
class Frontend {
 public:
  virtual ~Frontend() = default;
  virtual Status Import(const std::string& path, Graph graph, Context context) = 0;
};

// One object is one opened device. A subclass also has these, neither of which may throw:
//   static int32_t DeviceCount();
//   static std::string Describe(int32_t index);
class Backend {
 public:
  virtual ~Backend() = default;
  // A subclass may hide this, to say why it has no device. It must not throw.
  static std::string Absence() { return "it found no device"; }
  // `threads` is 0 where the user did not choose.
  virtual Status Open(int32_t index, int32_t threads) = 0;
  virtual bool Supports(Node node) const = 0;
  virtual Status Prepare(Node node, Context context, std::unique_ptr<Step>* step) const = 0;

  virtual void DescribeMemory(gt_device_memory* /*memory*/) const noexcept {}
  virtual Status Measure(gt_ceilings* /*ceilings*/) const { return {}; }
  virtual void CountThreads(int32_t* /*threads*/, int32_t* /*cores*/) const noexcept {}
  virtual void RunInParallel(size_t count, void (*task)(void*, size_t), void* user) const noexcept {
    for (size_t index = 0; index < count; ++index) task(user, index);
  }
  // Takes the place of Open where the device is not there, and its memory is only to be planned.
  virtual Status Imagine(int32_t /*index*/, int32_t /*threads*/) {
    return {GT_UNIMPLEMENTED, "its back end cannot plan for a device that is not there"};
  }
};

struct Type {
  gt_dtype dtype;
  Shape shape;
};

// Defines an op; see gt_operator. One object serves the process, from any thread.
class Operator {
 public:
  struct Definition {
    size_t min_operands = 0;
    size_t max_operands = 0;
    std::vector<Attr> attrs;  // With their defaults, unless they are Required().
  };

  virtual ~Operator() = default;
  // Runs while the library loads, so it cannot call the host.
  virtual Definition Define() const = 0;
  virtual Status Infer(Node node, std::vector<Type>* results) const = 0;
  // Lets gears pad, and split, the axes that it relates.
  virtual std::string IndexMap(Node /*node*/) const { return ""; }
  // An op needs a kernel or a decomposition. With both, the decomposition serves the back ends that
  // decline the op.
  virtual Status Prepare(Node /*node*/, Context /*context*/,
                         std::unique_ptr<Step>* /*step*/) const {
    return {GT_UNIMPLEMENTED, "its plugin gives it no kernel"};
  }
  // Builds the results from other ops.
  virtual Status Decompose(Builder& /*builder*/, Node /*node*/,
                           std::vector<Value>* /*results*/) const {
    return {GT_UNIMPLEMENTED, "its plugin gives it no decomposition"};
  }
  // Builds the gradient of each operand from that of each result. A null value stands for none.
  virtual Status Gradient(Builder& /*builder*/, Node /*node*/,
                          const std::vector<Value>& /*of_results*/,
                          std::vector<Value>* /*of_operands*/) const {
    return {GT_UNIMPLEMENTED, "its plugin gives it no gradient"};
  }
};

namespace internal {

GEARTRAIN_PLUGIN_LOCAL inline gt_plugin description = {};

template <typename Table>
GEARTRAIN_PLUGIN_LOCAL std::vector<const Table*>& Registered() {
  static std::vector<const Table*> tables;
  return tables;
}

template <typename Table>
class Registrar {
 public:
  explicit Registrar(const Table& table) : table_(table) { Registered<Table>().push_back(&table_); }

 private:
  Table table_;
};

template <typename T>
gt_pass PassTable() {
  return {sizeof(gt_pass), T::kName, [](gt_graph* graph, gt_context* context) {
            return Guarded([&] { return T().RunIn(Graph(graph), Context(context)); });
          }};
}

template <typename T>
gt_frontend FrontendTable() {
  return {sizeof(gt_frontend), T::kName,
          [](const char* path, gt_graph* graph, gt_context* context) {
            return Guarded([&] { return T().Import(path, Graph(graph), Context(context)); });
          }};
}

inline void ExportOptionalParts(const Step& step, gt_step* table) {
  const SharedWeights shared = step.shared_weights();
  table->shared_weights = shared.address;
  table->shared_bytes = shared.bytes;
  table->together_bytes = shared.together_bytes;
  table->run_together = [](const gt_step_call* calls, size_t count, void* scratch) {
    return Guarded(
        [&] { return static_cast<Step*>(calls[0].state)->RunTogether(calls, count, scratch); });
  };
  table->undo_bytes = step.undo_bytes();
  table->save = [](void* state, const void* const* operands, void* record) {
    return Guarded([&] { return static_cast<Step*>(state)->SaveOverwritten(operands, record); });
  };
  table->restore = [](void* state, const void* record, void* result) {
    static_cast<Step*>(state)->RestoreOverwritten(record, result);
  };
  table->skipped = [](void* state, const void* workspace, double* flops, double* bytes) {
    const Work skipped = static_cast<Step*>(state)->Skipped(workspace);
    *flops = skipped.flops;
    *bytes = skipped.bytes;
  };
}

inline void ExportStep(std::unique_ptr<Step> step, gt_step* table) {
  table->run = [](void* state, const void* const* operands, void* const* results, void* workspace) {
    return Guarded([&] { return static_cast<Step*>(state)->Run(operands, results, workspace); });
  };
  if (step->queued()) {
    table->enqueue = [](void* state, void* queue, const void* const* operands, void* const* results,
                        void* workspace) {
      return Guarded([&] {
        return static_cast<QueuedStep*>(static_cast<Step*>(state))
            ->Enqueue(*static_cast<Queue*>(queue), operands, results, workspace);
      });
    };
  }
  table->destroy = [](void* state) { delete static_cast<Step*>(state); };
  table->workspace_bytes = step->workspace_bytes();
  table->kernel = step->kernel();
  table->flops = step->flops();
  table->in_place_operands = step->in_place_operands();
  if (table->struct_size >= sizeof(gt_step)) ExportOptionalParts(*step, table);
  table->state = step.release();
}

inline Node NodeOf(const gt_node* node) { return Node(const_cast<gt_node*>(node)); }

template <typename T>
gt_status* PrepareStep(const T& preparer, const gt_node* node, gt_context* context,
                       gt_step* prepared) {
  return Guarded([&] {
    std::unique_ptr<Step> step;
    Status status = preparer.Prepare(NodeOf(node), Context(context), &step);
    if (status.ok() && step != nullptr) ExportStep(std::move(step), prepared);
    return status;
  });
}

template <typename T, Status (Backend::*kOpen)(int32_t, int32_t)>
gt_status* OpenDevice(int32_t index, int32_t threads, void** device) {
  return Guarded([&] {
    auto opened = std::make_unique<T>();
    Status status = (opened.get()->*kOpen)(index, threads);
    if (status.ok()) *device = opened.release();
    return status;
  });
}

template <typename T>
gt_backend BackendTable() {
  gt_backend table = {};
  table.struct_size = sizeof(table);
  table.name = T::kName;
  table.device_count = [] { return T::DeviceCount(); };
  table.device_description = [](int32_t index) {
    thread_local std::string description;
    description = T::Describe(index);
    return description.c_str();
  };
  table.absence = [] {
    thread_local std::string reason;
    reason = T::Absence();
    return reason.c_str();
  };
  table.device_open = OpenDevice<T, &Backend::Open>;
  table.device_imagine = OpenDevice<T, &Backend::Imagine>;
  table.device_memory = [](void* device, gt_device_memory* memory) {
    static_cast<T*>(device)->DescribeMemory(memory);
  };
  table.device_measure = [](void* device, gt_ceilings* ceilings) {
    return Guarded([&] { return static_cast<T*>(device)->Measure(ceilings); });
  };
  table.device_threads = [](void* device, int32_t* threads, int32_t* cores) {
    static_cast<T*>(device)->CountThreads(threads, cores);
  };
  table.device_parallel = [](void* device, size_t count, void (*task)(void*, size_t), void* user) {
    static_cast<T*>(device)->RunInParallel(count, task, user);
  };
  table.device_close = [](void* device) { delete static_cast<T*>(device); };
  table.supports = [](void* device, const gt_node* node) -> int32_t {
    try {
      return static_cast<T*>(device)->Supports(NodeOf(node)) ? 1 : 0;
    } catch (...) {
      GEARTRAIN_LOG(ERROR, std::string(T::kName) + " threw when offered a node");
      return 0;
    }
  };
  table.prepare = [](void* device, const gt_node* node, gt_context* context, gt_step* step) {
    return PrepareStep(*static_cast<T*>(device), node, context, step);
  };
  return table;
}

// Whether the method that `Find` looks up in T is still the base class's. One that is private or
// overloaded cannot be looked up, and is T's own.
template <template <typename> class Find, typename T, typename = void>
struct Inherits : std::false_type {};
template <template <typename> class Find, typename T>
struct Inherits<Find, T, std::enable_if_t<std::is_same_v<Find<T>, Find<Operator>>>>
    : std::true_type {};
template <typename T>
using PrepareOf = decltype(&T::Prepare);
template <typename T>
using DecomposeOf = decltype(&T::Decompose);
template <typename T>
using GradientOf = decltype(&T::Gradient);

template <typename T>
GEARTRAIN_PLUGIN_LOCAL gt_operator OperatorTable() {
  static const T op{};
  static const Operator::Definition definition = op.Define();
  static std::vector<gt_attr> attrs;
  for (const Attr& attr : definition.attrs) attrs.push_back(attr.raw());
  gt_operator table = {};
  table.struct_size = sizeof(table);
  table.name = T::kName;
  table.min_operands = definition.min_operands;
  table.max_operands = definition.max_operands;
  table.attrs = attrs.data();
  table.attr_count = attrs.size();
  table.infer = [](const gt_node* node, void (*add_result)(void*, gt_type), void* results) {
    return Guarded([&] {
      std::vector<Type> types;
      Status status = op.Infer(NodeOf(node), &types);
      for (const Type& type : types) {
        Ints sizes;
        for (const Dim size : type.shape) sizes.push_back(size.raw());
        add_result(results, {type.dtype, static_cast<int32_t>(sizes.size()), sizes.data()});
      }
      return status;
    });
  };
  table.index_map = [](const gt_node* node) {
    thread_local std::string map;
    try {
      map = op.IndexMap(NodeOf(node));
    } catch (...) {
      map.clear();
    }
    return map.c_str();
  };
  table.prepare = [](const gt_node* node, gt_context* context, gt_step* step) {
    return PrepareStep(op, node, context, step);
  };
  table.gradient = [](gt_graph* graph, gt_node* raw, const gt_source* source,
                      gt_value* const* of_results, gt_value** of_operands) {
    return Guarded([&] {
      const Node node(raw);
      Builder builder{Graph(graph)};
      builder.set_source(Source(source));
      std::vector<Value> built(node.operand_count());
      const std::vector<Value> given(of_results, of_results + node.result_count());
      builder.Fail(op.Gradient(builder, node, given, &built));
      for (size_t i = 0; i < node.operand_count(); ++i) of_operands[i] = built.at(i).raw();
      return builder.status();
    });
  };
  table.decompose = [](gt_graph* graph, gt_node* raw, gt_value** results) {
    return Guarded([&] {
      const Node node(raw);
      Builder builder(Graph(graph), node);
      std::vector<Value> built(node.result_count());
      builder.Fail(static_cast<const Operator&>(op).Decompose(builder, node, &built));
      for (size_t i = 0; i < node.result_count() && i < built.size(); ++i)
        results[i] = built[i].raw();
      return builder.status();
    });
  };
  if (Inherits<PrepareOf, T>::value) table.prepare = nullptr;
  if (Inherits<DecomposeOf, T>::value) table.decompose = nullptr;
  if (Inherits<GradientOf, T>::value) table.gradient = nullptr;
  return table;
}

}  // namespace internal
}  // namespace geartrain::sdk

// Inline and `used`, so that a plugin has exactly one however many files include this header.
extern "C" GT_EXPORT __attribute__((used)) inline const gt_plugin* gt_plugin_entry(
    const gt_host* host) {
  namespace internal = geartrain::sdk::internal;
  if (host->abi_version < GT_ABI_VERSION || host->struct_size < sizeof(gt_host)) return nullptr;
  internal::host = host;
  internal::description = {sizeof(gt_plugin),
                           GT_ABI_VERSION,
                           internal::Registered<gt_frontend>().data(),
                           internal::Registered<gt_frontend>().size(),
                           internal::Registered<gt_pass>().data(),
                           internal::Registered<gt_pass>().size(),
                           internal::Registered<gt_backend>().data(),
                           internal::Registered<gt_backend>().size(),
                           internal::Registered<gt_operator>().data(),
                           internal::Registered<gt_operator>().size(),
                           internal::Registered<gt_transport>().data(),
                           internal::Registered<gt_transport>().size(),
                           geartrain::sdk::AllDtypeBits()};
  return &internal::description;
}

#define GEARTRAIN_REGISTER(table, make, Class)                                           \
  static const ::geartrain::sdk::internal::Registrar<table> geartrain_registrar_##Class( \
      ::geartrain::sdk::internal::make<Class>())
#define GEARTRAIN_REGISTER_PASS(Class) GEARTRAIN_REGISTER(gt_pass, PassTable, Class)
#define GEARTRAIN_REGISTER_FRONTEND(Class) GEARTRAIN_REGISTER(gt_frontend, FrontendTable, Class)
#define GEARTRAIN_REGISTER_BACKEND(Class) GEARTRAIN_REGISTER(gt_backend, BackendTable, Class)
#define GEARTRAIN_REGISTER_OPERATOR(Class) GEARTRAIN_REGISTER(gt_operator, OperatorTable, Class)
// Takes a gt_transport.
#define GEARTRAIN_REGISTER_TRANSPORT(table) \
  static const ::geartrain::sdk::internal::Registrar<gt_transport> geartrain_transport(table)

#endif  // GEARTRAIN_SDK_PLUGIN_H_
