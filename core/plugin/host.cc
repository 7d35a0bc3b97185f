#include "core/plugin/host.h"

#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/base/cancel.h"
#include "core/base/logging.h"
#include "core/base/placement.h"
#include "core/base/reserve.h"
#include "core/base/sized_table.h"
#include "core/base/status.h"
#include "core/base/trace.h"
#include "core/ops/ops.h"
#include "core/plugin/graph_runner.h"

namespace geartrain {
namespace {

// Whether a service on this thread threw. Its made-up answer or half-made edit must not become part
// of a model, so the callback that asked for it fails, and so do its later requests.
thread_local bool service_threw = false;
thread_local bool in_callback = false;
thread_local size_t buffer_bytes_created = 0;

gt_status* Serve(absl::FunctionRef<absl::Status()> service) noexcept {
  return Caught([&] {
    if (!in_callback) return service();
    if (service_threw) throw std::bad_alloc();
    try {
      return service();
    } catch (const std::bad_alloc&) {
      service_threw = true;
      throw;
    }
  });
}

// A plugin would only report the failures that follow from the first.
bool CallbackIsDoomed() {
  return (in_callback && service_threw) || WasCancelled() || MemoryReserve::IsSpent();
}

// A callback without a status, such as `supports`, can only log what it has caught.
void NoteCaughtLackOfMemory() {
  if (const std::exception_ptr caught = std::current_exception()) {
    try {
      std::rethrow_exception(caught);
    } catch (const std::bad_alloc&) {
      service_threw = true;
    } catch (...) {
      // Anything else is the plugin's own affair.
    }
  }
}

template <typename Result, typename Function>
Result OrElse(Result otherwise, Function function) noexcept {
  try {
    return function();
  } catch (...) {
    service_threw = true;
    return otherwise;
  }
}

void Quietly(absl::FunctionRef<void()> function) noexcept {
  OrElse(false, [&] {
    function();
    return true;
  });
}

// What the services lend out until the thread calls them again.
struct Lent {
  std::string dim_text;
  std::vector<gt_dim> symbols;
  std::string index_map;
  std::string key;
  Setting setting;
  std::vector<gt_attr> setting_views;
};

Lent& ThreadsLent() {
  // Its first use registers a destructor, which aborts if there is no memory for that.
  thread_local bool has_room = false;
  if (!has_room) operator delete(operator new(4096));
  has_room = true;
  thread_local Lent lent;
  return lent;
}

const char* OrEmpty(const char* text) { return text != nullptr ? text : ""; }

template <typename Container>
auto* View(const Container& items, size_t* count) {
  *count = items.size();
  return items.data();
}

void AddStatusServices(gt_host& host) {
  host.status_create = [](gt_code code, const char* message) {
    return NewStatus(code, OrEmpty(message));
  };
  host.status_code = [](const gt_status* status) -> gt_code {
    return status != nullptr ? status->code : GT_OK;
  };
  host.status_message = [](const gt_status* status) {
    return status != nullptr ? status->message.c_str() : "";
  };
  host.status_free = FreeStatus;
  host.log = [](gt_log_level level, const char* file, int32_t line, const char* message) {
    Quietly([&] {
      if (level == GT_LOG_ERROR) NoteCaughtLackOfMemory();
      if (LogEnabled(level) && !CallbackIsDoomed())
        Log(level, OrEmpty(file), line, OrEmpty(message));
    });
  };
  host.log_rank0 = [](gt_log_level level, const char* file, int32_t line, const char* message) {
    Quietly([&] {
      if (Rank0LogEnabled(level) && !CallbackIsDoomed())
        Log(level, OrEmpty(file), line, OrEmpty(message));
    });
  };
}

void AddDimServices(gt_host& host) {
  host.dim_symbol = [](const char* name, int64_t min, int64_t max) {
    return OrElse(GT_DIM_INVALID, [&] { return Dim::Symbol(OrEmpty(name), min, max).raw(); });
  };
  host.dim_apply = [](gt_dim_op op, gt_dim left, gt_dim right) {
    return OrElse(GT_DIM_INVALID, [&] { return Dim::Apply(op, left, right).raw(); });
  };
  host.dim_bounds = [](gt_dim dim, int64_t* min, int64_t* max) {
    const Interval bounds = OrElse(Interval{}, [&] { return Dim(dim).bounds(); });
    *min = bounds.min;
    *max = bounds.max;
  };
  host.dim_text = [](gt_dim dim) {
    return OrElse("", [&] { return (ThreadsLent().dim_text = Dim(dim).text()).c_str(); });
  };
  host.dim_symbols = [](gt_dim dim, size_t* count) -> const gt_dim* {
    *count = 0;
    return OrElse<const gt_dim*>(nullptr, [&] {
      std::vector<gt_dim>& raw = ThreadsLent().symbols;
      raw.clear();
      std::vector<Dim> symbols;
      Dim(dim).CollectSymbols(symbols);
      for (const Dim symbol : symbols) raw.push_back(symbol.raw());
      return View(raw, count);
    });
  };
  host.dim_split = [](gt_dim dim, gt_dim_op* op, gt_dim* left, gt_dim* right) {
    return OrElse(0, [&] { return Dim(dim).Split(*op, *left, *right) ? 1 : 0; });
  };
  host.dim_substitute = [](gt_dim dim, gt_dim symbol, gt_dim replacement) {
    return OrElse(GT_DIM_INVALID,
                  [&] { return Dim(dim).Substitute({{symbol, replacement}}).raw(); });
  };
}

template <BufferRef (*kWrap)(Block)>
gt_buffer* BorrowBuffer(const void* data, size_t bytes, void (*release)(void*), void* owner) {
  // An empty buffer still needs an address.
  alignas(kAlignment) static std::byte nothing[kSlackBytes];
  auto* start = bytes > 0 ? static_cast<std::byte*>(const_cast<void*>(data)) : nothing;
  const auto give_back = [release, owner](std::byte*) {
    if (release != nullptr) release(owner);
  };
  return OrElse<gt_buffer*>(nullptr, [&] {
    Block block = {{start, give_back}, bytes};
    return block ? kWrap(std::move(block)).Detach() : nullptr;
  });
}

void AddBufferServices(gt_host& host) {
  host.buffer_create = [](size_t bytes, gt_buffer** buffer, void** data) {
    return Serve([&]() -> absl::Status {
      GT_ASSIGN_OR_RETURN(const Block block, AllocateBlock(bytes));
      *buffer = Buffer::Own(block).Detach();
      *data = block.data();
      buffer_bytes_created += bytes;
      return absl::OkStatus();
    });
  };
  host.buffer_borrow = BorrowBuffer<Buffer::Borrow>;
  host.buffer_map = BorrowBuffer<Buffer::Map>;
  host.buffer_absent = [](size_t bytes) {
    return OrElse<gt_buffer*>(nullptr, [&] { return Buffer::Absent(bytes).Detach(); });
  };
  host.buffer_retain = [](gt_buffer* buffer) {
    if (buffer != nullptr) buffer->Retain();
  };
  host.buffer_release = [](gt_buffer* buffer) { BufferRef::Adopt(buffer); };
  host.buffer_size = [](const gt_buffer* buffer) { return buffer != nullptr ? buffer->size() : 0; };
  host.buffer_data = [](gt_buffer* buffer) {
    return OrElse<const void*>(
        nullptr, [&] { return buffer != nullptr ? buffer->Read().value_or(nullptr) : nullptr; });
  };
  host.buffer_read = [](gt_buffer* buffer, size_t offset, size_t bytes, void* to) {
    return Serve([&]() -> absl::Status {
      GT_REQUIRE(buffer != nullptr && offset <= buffer->size() && bytes <= buffer->size() - offset,
                 "the buffer has no ", bytes, " bytes at offset ", offset);
      GT_RETURN_IF_ERROR(Poll());
      return buffer->ReadInto(offset, bytes, static_cast<std::byte*>(to));
    });
  };
}

void AddGraphServices(gt_host& host) {
  host.source_create = [](gt_graph* graph, const char* const* keys, const char* const* values,
                          size_t count) {
    return OrElse<gt_source*>(nullptr, [&] {
      Source source;
      for (size_t i = 0; i < count; ++i)
        source.entries.emplace_back(OrEmpty(keys[i]), OrEmpty(values[i]));
      return const_cast<gt_source*>(graph->sources()->Intern(std::move(source)));
    });
  };
  host.source_get = [](const gt_source* source, const char* key) {
    return SourceValue(source, OrEmpty(key));
  };
  host.graph_create = [](gt_graph* parent) {
    return OrElse<gt_graph*>(nullptr, [&] { return parent->CreateBody().Detach(); });
  };
  host.graph_clone = [](const gt_graph* body) {
    return OrElse<gt_graph*>(nullptr, [&] { return body->Clone().Detach(); });
  };
  host.graph_release = [](gt_graph* graph) { GraphRef::Adopt(graph); };
  host.graph_set_metadata = [](gt_graph* graph, const char* key, const char* value) {
    Quietly([&] { graph->metadata()[OrEmpty(key)] = OrEmpty(value); });
  };
  host.graph_metadata = [](const gt_graph* graph, const char* key) {
    return graph->MetadataValue(OrEmpty(key));
  };
  host.graph_first_node = [](const gt_graph* graph) { return graph->first_node(); };
}

void AddEditingServices(gt_host& host) {
  host.node_create = [](gt_graph* graph, gt_node* before, const char* op, gt_value* const* operands,
                        size_t operand_count, const gt_attr* attrs, size_t attr_count,
                        const gt_source* source, gt_node** node) {
    return Serve([&]() -> absl::Status {
      GT_REQUIRE(graph != nullptr && node != nullptr &&
                     (operands != nullptr || operand_count == 0) &&
                     (attrs != nullptr || attr_count == 0),
                 "node_create received a null pointer");
      GT_RETURN_IF_ERROR(Poll());
      GT_RETURN_IF_ERROR(graph->CheckRoom());
      GT_ASSIGN_OR_RETURN(*node, CreateNode(*graph, before, OrEmpty(op), {operands, operand_count},
                                            {attrs, attr_count}, source));
      return absl::OkStatus();
    });
  };
  host.node_erase = [](gt_node* node) {
    return Serve([&] {
      GT_REQUIRE(node != nullptr, "cannot erase a null node");
      return node->graph->Erase(node);
    });
  };
  host.node_move = [](gt_node* node, gt_node* before) {
    return Serve([&] {
      GT_REQUIRE(node != nullptr, "cannot move a null node");
      return node->graph->Move(node, before);
    });
  };
  host.node_set_operand = [](gt_node* node, size_t index, gt_value* operand) {
    return Serve([&] {
      GT_REQUIRE(node != nullptr, "cannot set an operand of a null node");
      return node->graph->SetOperand(node, index, operand);
    });
  };
  host.value_replace_uses = [](gt_value* value, gt_value* replacement) {
    return Serve([&] {
      GT_REQUIRE(value != nullptr, "cannot replace a null value");
      return value->node->graph->ReplaceUses(value, replacement);
    });
  };
}

void AddReadingServices(gt_host& host) {
  host.node_next = [](const gt_node* node) { return node->next; };
  host.node_op = [](const gt_node* node) { return node->def->name; };
  host.node_is_in_body = [](const gt_node* node) {
    return node->graph != nullptr && node->graph->is_body() ? 1 : 0;
  };
  host.node_traits = [](const gt_node* node) { return node->traits(); };
  host.node_operand_traits = [](const gt_node* node, size_t operand) {
    return node->operand_traits(operand).flags;
  };
  host.node_neutral_padding = [](const gt_node* node, size_t operand, double* padding) -> int32_t {
    const std::optional<double> neutral = node->operand_traits(operand).neutral_padding;
    *padding = neutral.value_or(0);
    return neutral ? 1 : 0;
  };
  host.node_source = [](const gt_node* node) { return node->source; };
  host.node_operands = [](const gt_node* node, size_t* count) {
    return View(node->operands, count);
  };
  host.node_results = [](const gt_node* node, size_t* count) { return View(node->results, count); };
  host.node_attrs = [](const gt_node* node, size_t* count) {
    return View(node->attribute_views, count);
  };
  host.node_index_map = [](const gt_node* node) {
    return OrElse("", [&] { return (ThreadsLent().index_map = IndexMapText(*node)).c_str(); });
  };
  host.value_type = [](const gt_value* value) {
    return gt_type{value->type.dtype, value->type.rank(), value->type.shape.data()};
  };
  host.value_node = [](const gt_value* value) { return value->node; };
  host.value_use_count = [](const gt_value* value) {
    return value != nullptr ? value->uses.size() : 0;
  };
  host.value_user = [](const gt_value* value, size_t index) {
    return index < value->uses.size() ? value->uses[index].node : nullptr;
  };
}

gt_attr ViewElement(const char* name, const SettingElement& element) {
  static constexpr int64_t kFlags[] = {0, 1};
  if (const auto* flag = std::get_if<bool>(&element))
    return {name, GT_ATTR_INTS, 1, &kFlags[*flag ? 1 : 0]};
  if (const auto* integer = std::get_if<int64_t>(&element)) return {name, GT_ATTR_INTS, 1, integer};
  if (const auto* real = std::get_if<double>(&element)) return {name, GT_ATTR_FLOAT, 1, real};
  const auto& text = std::get<std::string>(element);
  return {name, GT_ATTR_STRING, text.size(), text.c_str()};
}

const gt_attr* ViewSetting(const char* key, size_t* count,
                           absl::FunctionRef<std::optional<Setting>(std::string_view)> find) {
  *count = 0;
  return OrElse<const gt_attr*>(nullptr, [&]() -> const gt_attr* {
    std::optional<Setting> found = find(OrEmpty(key));
    if (!found) return nullptr;
    Lent& lent = ThreadsLent();
    lent.key = OrEmpty(key);
    lent.setting = *std::move(found);
    lent.setting_views.clear();
    lent.setting_views.reserve(lent.setting.size() + 1);  // An empty list still needs an address.
    for (const SettingElement& element : lent.setting)
      lent.setting_views.push_back(ViewElement(lent.key.c_str(), element));
    return View(lent.setting_views, count);
  });
}

void AddSettingServices(gt_host& host) {
  host.context_backend = [](const gt_context* context) {
    return context->environment().backend.c_str();
  };
  host.context_device = [](const gt_context* context) {
    return context->environment().device.c_str();
  };
  host.context_rank = [](const gt_context* context) { return context->environment().rank; };
  host.context_rank_count = [](const gt_context* context) {
    return context->environment().rank_count;
  };
  host.context_plugin = [](const gt_context* context) { return context->plugin().c_str(); };
  host.context_config_json = [](const gt_context* context, const char* key) {
    return OrElse<const char*>(nullptr, [&] {
      std::optional<std::string> json = context->environment().settings.FindJson(OrEmpty(key));
      return json ? context->Lend(*std::move(json)) : nullptr;
    });
  };
  host.context_config = [](const gt_context* context, const char* key, size_t* count) {
    return ViewSetting(key, count, [&](std::string_view path) {
      return context->environment().settings.Find(path);
    });
  };
  host.context_option = [](const gt_context* context, const char* name, size_t* count) {
    return ViewSetting(name, count, [&](std::string_view option) {
      return context->environment().settings.FindOption(context->plugin(), option);
    });
  };
}

gt_status* DecomposeByPlugin(gt_node* node, gt_value** results) {
  return Serve([&]() -> absl::Status {
    GT_REQUIRE(node != nullptr, "a null node has no decomposition");
    const gt_operator* table = node->def->table;
    if (table == nullptr || table->decompose == nullptr)
      return absl::UnimplementedError("its plugin gives it no decomposition");
    std::fill_n(results, node->results.size(), nullptr);
    GT_RETURN_IF_ERROR(AdoptStatus(table->decompose(node->graph, node, results)));
    for (size_t i = 0; i < node->results.size(); ++i) {
      GT_REQUIRE(results[i] != nullptr && results[i]->node != node &&
                     MayEqual(results[i]->type, node->result_type(i)),
                 "the decomposition of ", node->Describe(),
                 " gives no value of the type of result ", i);
    }
    return absl::OkStatus();
  });
}

gt_status* GradientByPlugin(gt_node* node, const gt_source* source, gt_value* const* of_results,
                            gt_value** of_operands) {
  return Serve([&]() -> absl::Status {
    GT_REQUIRE(node != nullptr, "a null node has no gradient");
    const gt_operator* table = node->def->table;
    if (table == nullptr || table->gradient == nullptr)
      return absl::UnimplementedError("its plugin gives it no gradient");
    std::fill_n(of_operands, node->operands.size(), nullptr);
    return AdoptStatus(table->gradient(node->graph, node, source, of_results, of_operands));
  });
}

gt_status* RunForPass(gt_context* context, const gt_graph* graph, const gt_type* types,
                      size_t calls, gt_buffer* const* inputs, gt_buffer** outputs) {
  return Serve([&]() -> absl::Status {
    GraphRunner* runner = GraphRunner::Current();
    if (runner == nullptr || context->stage() == 0 || context->stage() >= GT_STAGE_GEARS)
      return absl::FailedPreconditionError("only a pass that runs at load can run a graph");
    GT_REQUIRE(graph != nullptr, "cannot run a null graph");
    Types given;
    for (const Node& node : *graph) {
      GT_REQUIRE(node.role() != OpRole::kOutput || outputs != nullptr, "the outputs are null");
      if (node.role() != OpRole::kInput) continue;
      GT_REQUIRE(types != nullptr && inputs != nullptr, "the inputs or their types are null");
      const gt_type& type = types[given.size()];
      GT_REQUIRE(type.rank == 0 || (type.rank > 0 && type.shape != nullptr), "a type has no shape");
      given.push_back({type.dtype, Shape(type.shape, type.shape + type.rank)});
      GT_RETURN_IF_ERROR(CheckType(given.back()));
      GT_REQUIRE(given.back().fixed(), "the types of the inputs must be fixed");
    }
    const absl::Span<Buffer* const> buffers(inputs, calls * given.size());
    for (size_t i = 0; i < buffers.size(); ++i) {
      const Type& type = given[i % given.size()];
      GT_REQUIRE(buffers[i] != nullptr && buffers[i]->size() == type.bytes(), "buffer ", i,
                 " does not hold a ", type.text());
    }
    GT_ASSIGN_OR_RETURN(std::vector<BufferRef> results, runner->Run(*graph, given, calls, buffers));
    for (size_t i = 0; i < results.size(); ++i) outputs[i] = results[i].Detach();
    return absl::OkStatus();
  });
}

void AddContextServices(gt_host& host) {
  host.context_outline = [](gt_context* context, gt_outline_kind kind, const gt_source* source,
                            const char* const* operands, size_t count) {
    Quietly([&] { context->Outline(kind, source, {operands, count}); });
  };
  host.context_stage = [](const gt_context* context) { return context->stage(); };
  host.context_note = [](const gt_context* context, const char* key) {
    const Graph* graph = context->noted_graph();
    return graph != nullptr ? graph->MetadataValue(OrEmpty(key)) : "";
  };
  host.context_set_note = [](gt_context* context, const char* key, const char* value) {
    Quietly([&] {
      Graph* graph = context->noted_graph();
      if (graph == nullptr)
        return context->Fail(absl::FailedPreconditionError("only a pass can leave notes"));
      graph->metadata()[OrEmpty(key)] = OrEmpty(value);
    });
  };
  host.context_refuse = [](gt_context* context, const char* what, const char* reason,
                           const gt_source* source) {
    Quietly([&] { context->Refuse(OrEmpty(what), OrEmpty(reason), source); });
  };
  host.context_bind = [](const gt_context* context, gt_dim dim) {
    return OrElse(GT_DIM_INVALID, [&] { return context->Bind(dim).raw(); });
  };
  host.context_supports = [](gt_context* context, const gt_node* node) {
    return OrElse(
        0, [&] { return node != nullptr && Poll().ok() && context->Supports(*node) ? 1 : 0; });
  };
  host.context_evaluate = [](gt_context* context, const gt_node* node, gt_buffer** results) {
    return Serve([&]() -> absl::Status {
      GT_REQUIRE(node != nullptr, "cannot evaluate a null node");
      GT_RETURN_IF_ERROR(Poll());
      GT_ASSIGN_OR_RETURN(std::vector<BufferRef> buffers, context->Evaluate(*node));
      for (size_t i = 0; i < buffers.size(); ++i) results[i] = buffers[i].Detach();
      return absl::OkStatus();
    });
  };
  host.context_cut = [](gt_context* context, gt_node* node, const gt_cut* cut, gt_node** piece) {
    return Serve([&]() -> absl::Status {
      GT_REQUIRE(node != nullptr && cut != nullptr && piece != nullptr,
                 "context_cut received a null pointer");
      GT_ASSIGN_OR_RETURN(*piece, context->Cut(*node, ReadSizedTable(cut)));
      return absl::OkStatus();
    });
  };
  host.context_pack = [](gt_context* context, size_t operand, const gt_packing* packing,
                         const void** packed) {
    return Serve([&]() -> absl::Status {
      GT_REQUIRE(packing != nullptr, "the packing is null");
      GT_ASSIGN_OR_RETURN(
          *packed, context->Pack(operand, std::make_unique<Packing>(ReadSizedTable(packing))));
      return absl::OkStatus();
    });
  };
}

}  // namespace

const gt_host& HostTable() {
  static const gt_host table = [] {
    gt_host host = {.struct_size = sizeof(gt_host), .abi_version = GT_ABI_VERSION};
    AddStatusServices(host);
    AddDimServices(host);
    AddBufferServices(host);
    AddGraphServices(host);
    AddEditingServices(host);
    AddReadingServices(host);
    AddSettingServices(host);
    AddContextServices(host);
    host.node_gradient = GradientByPlugin;
    host.node_decompose = DecomposeByPlugin;
    host.context_run = RunForPass;
    host.placement = ExportPlacement;
    host.trace_begin = [] { return PollForPlugin() ? -1 : BeginTraceSpan(); };
    host.trace_end = [](int64_t begin) { Quietly([&] { EndTraceSpan(begin); }); };
    return host;
  }();
  return table;
}

size_t BufferBytesCreated() { return buffer_bytes_created; }

absl::Status CallPlugin(const Context& context, absl::FunctionRef<gt_status*()> callback) {
  const absl::Cleanup restore = [threw = std::exchange(service_threw, false),
                                 nested = std::exchange(in_callback, true)] {
    service_threw = threw;
    in_callback = nested;
  };
  const absl::Status status = AdoptStatus(Caught([&] { return AdoptStatus(callback()); }));
  if (service_threw) return absl::ResourceExhaustedError("out of memory");
  GT_RETURN_IF_ERROR(Poll());
  return status.ok() ? context.status() : status;
}

}  // namespace geartrain
