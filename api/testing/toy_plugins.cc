// Tiny plugins of every kind in one library. Tests write the manifests; see toy_installation.h.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/partitions.h"
#include "geartrain/sdk/pattern.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain::sdk {
namespace {

// Stores the elements back to front.
class Reversal : public Packing {
 public:
  Reversal(int64_t count, bool reversible) : count_(count), reversible_(reversible) {}

  std::string key() const override { return reversible_ ? "reversed" : "one way"; }
  size_t packed_bytes() const override { return count_ * sizeof(float); }
  bool reversible() const override { return reversible_; }
  void Pack(const void* from, void* to) const override {
    std::reverse_copy(static_cast<const float*>(from), static_cast<const float*>(from) + count_,
                      static_cast<float*>(to));
  }
  void Unpack(const void* from, void* to) const override { Pack(from, to); }

 private:
  int64_t count_;
  bool reversible_;
};

constexpr std::array<const char*, 5> kOps = {"add", "sub", "mul", "neg", "sqrt"};
enum OpIndex { kAdd, kSub, kMul, kNeg, kSqrt };

// One float32 op, whose second operand repeats along the first. It goes through its workspace, so
// that a workspace which overlaps a live value shows.
class ToyStep : public Step {
 public:
  ToyStep(Node node, std::string_view op, const void* packed)
      : op_(std::find(kOps.begin(), kOps.end(), op) - kOps.begin()),
        count_(node.result().element_count()),
        period_(node.operands().back().element_count()),
        packed_(static_cast<const float*>(packed)) {}

  const char* kernel() const override { return kOps[op_]; }
  size_t workspace_bytes() const override { return count_ * sizeof(float); }
  double flops() const override { return static_cast<double>(count_); }

  Status Run(const void* const* operands, void* const* results, void* workspace) const override {
    const auto* x = static_cast<const float*>(operands[0]);
    auto* scratch = static_cast<float*>(workspace);
    std::fill_n(scratch, count_, NAN);
    if (packed_ != nullptr && operands[1] != nullptr)
      return {GT_INTERNAL, "a packed operand is not null"};
    for (int64_t i = 0; i < count_; ++i) {
      if (op_ == kSqrt && x[i] < 0) return {GT_OUT_OF_RANGE, "a negative number"};
      scratch[i] = Compute(x[i], operands, i);
    }
    std::copy_n(scratch, count_, static_cast<float*>(results[0]));
    return {};
  }

 private:
  float Compute(float x, const void* const* operands, int64_t index) const {
    if (op_ == kNeg) return -x;
    if (op_ == kSqrt) return std::sqrt(x);
    const int64_t place = index < period_ ? index : index % period_;
    const float y = packed_ != nullptr ? packed_[period_ - 1 - place]
                                       : static_cast<const float*>(operands[1])[place];
    return op_ == kMul ? x * y : x + (op_ == kAdd ? y : -y);
  }

  ptrdiff_t op_;
  int64_t count_;
  int64_t period_;
  const float* packed_;
};

// `mul` packs a constant reversibly unless the result has exactly three rows; `sub` packs it for
// good.
class Toy : public Backend {
 public:
  static constexpr char kName[] = "toy";
  static int32_t DeviceCount() { return 2; }
  static std::string Describe(int32_t index) { return "toy number " + std::to_string(index); }

  Status Open(int32_t /*index*/, int32_t /*threads*/) override { return {}; }
  bool Supports(Node node) const override {
    return node.result().dtype() == GT_F32 && std::count(kOps.begin(), kOps.end(), node.op()) > 0;
  }
  Status Prepare(Node node, Context context, std::unique_ptr<Step>* step) const override {
    const Value last = node.operands().back();
    const bool reversible = node.Is("mul") && node.result().dim(0) != 3;
    const void* packed = nullptr;
    if (last.node().Is("constant") && (reversible || node.Is("sub"))) {
      Status status =
          context.Pack(1, std::make_unique<Reversal>(last.element_count(), reversible), &packed);
      if (!status.ok()) return status;
    }
    *step = std::make_unique<ToyStep>(node, node.op(), packed);
    return {};
  }
};

class Picky : public Toy {
 public:
  static constexpr char kName[] = "picky";
  bool Supports(Node node) const override { return node.Is("neg"); }
};

class Absent : public Toy {
 public:
  static constexpr char kName[] = "absent";
  static int32_t DeviceCount() { return 0; }
  Status Imagine(int32_t /*index*/, int32_t /*threads*/) override { return {}; }
  void DescribeMemory(gt_device_memory* memory) const noexcept override {
    *memory = {sizeof(*memory), 4096, 512, 32};
  }
};

// Subtracts where it should add.
class Sloppy : public Toy {
 public:
  static constexpr char kName[] = "sloppy";
  bool Supports(Node node) const override { return node.Is("add") && Toy::Supports(node); }
  Status Prepare(Node node, Context /*context*/, std::unique_ptr<Step>* step) const override {
    *step = std::make_unique<ToyStep>(node, "sub", nullptr);
    return {};
  }
};

// Fails unless two calls are in it at once.
class MeetingStep : public ToyStep {
 public:
  using ToyStep::ToyStep;

  Status Run(const void* const* operands, void* const* results, void* workspace) const override {
    std::unique_lock lock(mutex_);
    ++arrivals_;
    arrived_.notify_all();
    if (!arrived_.wait_for(lock, std::chrono::seconds(20), [this] { return arrivals_ >= 2; })) {
      return {GT_INTERNAL, "nobody came"};
    }
    return ToyStep::Run(operands, results, workspace);
  }

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable arrived_;
  mutable int arrivals_ = 0;
};

class Meeting : public Toy {
 public:
  static constexpr char kName[] = "meeting";
  Status Prepare(Node node, Context /*context*/, std::unique_ptr<Step>* step) const override {
    *step = std::make_unique<MeetingStep>(node, node.op(), nullptr);
    return {};
  }
};

// Rebuilds every node with the sizes of the plan.
class Bind : public Pass {
 public:
  static constexpr char kName[] = "bind";
  Status Run(Graph graph, Config /*config*/) override {
    for (const Node node : graph.nodes()) {
      std::vector<Attr> bound;
      for (const gt_attr& attr : node.attrs()) {
        if (attr.kind != GT_ATTR_INTS) continue;
        Shape sizes = node.GetDims(attr.name);
        for (Dim& size : sizes) size = context().Bind(size);
        bound.emplace_back(attr.name, sizes);
      }
      Builder builder(graph, node);
      const Node copy = builder.Clone(node, node.operands(), bound);
      if (copy && copy.result_count() > 0)
        builder.Fail(node.result().ReplaceUsesWith(copy.result()));
      if (builder.status().ok()) builder.Fail(node.Erase());
      if (!builder.status().ok()) return builder.status();
    }
    return {};
  }
};

// Folds every node that it can.
class Fold : public Pass {
 public:
  static constexpr char kName[] = "fold";
  Status Run(Graph graph, Config /*config*/) override {
    for (const Node node : graph.nodes()) {
      std::vector<Buffer> results;
      if (!context().Evaluate(node, &results).ok()) continue;
      Builder builder(graph, node);
      Status status = builder.Replace(node.result(),
                                      builder.Constant(GT_F32, node.result().shape(), results[0]));
      if (!status.ok()) return status;
    }
    return graph.EraseDeadNodes();
  }
};

// Appends its name to the metadata "trace".
template <char kLetter>
class Trace : public Pass {
 public:
  static constexpr char kName[] = {kLetter, '\0'};
  Status Run(Graph graph, Config /*config*/) override {
    graph.SetMetadata("trace", std::string(graph.metadata("trace")) + kName);
    graph.SetMetadata("max_plans", context().config().Json("max_plans"));
    // The metadata "ask" names a key, whose value becomes the metadata "answer".
    const std::string key(graph.metadata("ask"));
    if (!key.empty()) graph.SetMetadata("answer", context().config().Json(key.c_str()));
    context().LeaveNote("stages",
                        context().Note("stages") + std::to_string(context().stage()) + " ");
    return {};
  }
};
using TraceA = Trace<'a'>;
using TraceB = Trace<'b'>;
using TraceC = Trace<'c'>;

// Rewrites -a * b + c, and replaces each partition of the function "twice" with its input.
class Rewriting : public Pass {
 public:
  static constexpr char kName[] = "rewriting";
  Status Run(Graph graph, Config /*config*/) override {
    using pattern::Any, pattern::Only, pattern::Op;
    Partitions found = SourcePartitions(graph, {"twice"});
    for (const Partition& partition : found["twice"]) {
      const Value input = partition.nodes[0].operand(0);
      Status status = ReplacePartition(
          graph, partition, [&](Builder& builder, const std::vector<Value>& outputs) {
            return std::vector(outputs.size(), builder.Op("sqrt", {input}));
          });
      if (!status.ok()) return status;
    }
    Value a;
    Value b;
    Value c;
    return RewriteAll(
        graph, Op("add", Only(Op("mul", Op("neg", Any(&a)), Any(&b))), Any(&c)),
        [&](Builder& builder) { return builder.Op("sub", {c, builder.Op("mul", {a, b})}); });
  }
};

// Goes wrong in the way that the metadata "fault" names.
class Faulty : public Pass {
 public:
  static constexpr char kName[] = "faulty";
  Status Run(Graph graph, Config /*config*/) override {
    const std::string_view fault = graph.metadata("fault");
    if (fault == "throw") throw std::runtime_error("thrown on purpose");
    Builder builder(graph);
    const Value input = graph.first_node().result();
    if (fault == "order") return builder.Replace(input, builder.Op("neg", {input}));
    if (fault == "output") builder.Create("output", {input});
    return builder.status();
  }
};

// Leaves a valid graph that is wrong: add becomes sub, and neg and update go.
class Careless : public Pass {
 public:
  static constexpr char kName[] = "careless";
  Status Run(Graph graph, Config /*config*/) override {
    for (const Node node : graph.nodes()) {
      Builder builder(graph, node);
      if (node.Is("add")) {
        builder.Fail(builder.Replace(node.result(), builder.Op("sub", node.operands())));
      } else if (node.Is("neg")) {
        builder.Fail(node.result().ReplaceUsesWith(node.operand(0)));
      } else if (!node.Is("update")) {
        continue;
      }
      builder.Fail(node.Erase());
      if (!builder.status().ok()) return builder.status();
    }
    return {};
  }
};

// Maps a file of floats as `w`, and gives x * w for x of the shape [rows, size of w]. The file's
// first float picks a variant: 1 makes the rows dynamic, 2 adds instead, and 3 refuses.
class Floats : public Frontend {
 public:
  static constexpr char kName[] = "floats";
  Status Import(const std::string& path, Graph graph, Context context) override {
    const int file = open(path.c_str(), O_RDONLY);
    const auto bytes = static_cast<size_t>(lseek(file, 0, SEEK_END));
    void* data = bytes % sizeof(float) == 0 ? mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0)
                                            : MAP_FAILED;
    close(file);
    if (data == MAP_FAILED) return {GT_DATA_LOSS, "not a file of floats"};
    const auto unmap = [](void* owner) {
      const std::unique_ptr<Mapping> mapping(static_cast<Mapping*>(owner));
      munmap(mapping->first, mapping->second);
    };
    const Buffer buffer =
        Buffer::Adopt(Host().buffer_borrow(data, bytes, unmap, new Mapping(data, bytes)));
    const float variant = *static_cast<float*>(data);
    if (variant == 3) RefuseThrice(graph, context);

    const auto width = static_cast<int64_t>(bytes / sizeof(float));
    const Dim rows = variant == 1 ? Dim::Symbol("rows", 1) : 1;
    Builder builder(graph);
    const Value x = builder.Op("input", {}, {{"dtype", GT_F32}, {"shape", Shape{rows, width}}});
    const Value w =
        builder.Op("constant", {},
                   {{"dtype", GT_F32}, {"shape", Shape{width}}, {"data", buffer}, {"name", "w"}});
    builder.Create("output", {builder.Op(variant == 2 ? "add" : "mul", {x, w})});
    return builder.status();
  }

 private:
  using Mapping = std::pair<void*, size_t>;

  static void RefuseThrice(Graph graph, Context context) {
    context.Refuse("fft", "complex numbers",
                   graph.CreateSource({{"module", "first"}, {"line", "m.py:1"}}));
    context.Refuse("nonzero", "a shape that depends on data", {});
    context.Refuse("fft", "complex numbers",
                   graph.CreateSource({{"module", "second"}, {"line", "m.py:2"}}));
  }
};

GEARTRAIN_REGISTER_BACKEND(Toy);
GEARTRAIN_REGISTER_BACKEND(Picky);
GEARTRAIN_REGISTER_BACKEND(Absent);
GEARTRAIN_REGISTER_BACKEND(Sloppy);
GEARTRAIN_REGISTER_BACKEND(Meeting);
GEARTRAIN_REGISTER_PASS(Bind);
GEARTRAIN_REGISTER_PASS(Fold);
GEARTRAIN_REGISTER_PASS(TraceA);
GEARTRAIN_REGISTER_PASS(TraceB);
GEARTRAIN_REGISTER_PASS(TraceC);
GEARTRAIN_REGISTER_PASS(Rewriting);
GEARTRAIN_REGISTER_PASS(Faulty);
GEARTRAIN_REGISTER_PASS(Careless);
GEARTRAIN_REGISTER_FRONTEND(Floats);

}  // namespace
}  // namespace geartrain::sdk
