// The services that the host offers during one callback.
#ifndef GEARTRAIN_SDK_CONTEXT_H_
#define GEARTRAIN_SDK_CONTEXT_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "geartrain/sdk/config.h"
#include "geartrain/sdk/dim.h"
#include "geartrain/sdk/graph.h"
#include "geartrain/sdk/records.h"
#include "geartrain/sdk/status.h"

namespace geartrain::sdk {

// A back end's own arrangement of a constant; see gt_packing. Pack and Unpack must not throw.
class Packing {
 public:
  virtual ~Packing() = default;
  virtual std::string key() const = 0;
  virtual size_t packed_bytes() const = 0;
  virtual void Pack(const void* original, void* packed) const = 0;
  // Whether Unpack rebuilds every byte of the original.
  virtual bool reversible() const { return false; }
  virtual void Unpack(const void* /*packed*/, void* /*original*/) const {}
};

// Each method is described beside its context_ function in plugin_abi.h.
class Context {
 public:
  explicit Context(gt_context* raw) : raw_(raw) {}

  std::string_view backend() const { return Host().context_backend(raw_); }
  std::string_view device() const { return Host().context_device(raw_); }
  int32_t rank() const { return Host().context_rank(raw_); }
  int32_t rank_count() const { return Host().context_rank_count(raw_); }
  Config config() const { return Config(raw_); }

  // Logs under the plugin's name.
  void Log(gt_log_level level, const std::string& message, const char* file = __builtin_FILE(),
           int32_t line = __builtin_LINE()) const {
    Host().log(level, file, line, (Host().context_plugin(raw_) + (": " + message)).c_str());
  }
  void LogOnRank0(gt_log_level level, const std::string& message,
                  const char* file = __builtin_FILE(), int32_t line = __builtin_LINE()) const {
    Host().log_rank0(level, file, line, (Host().context_plugin(raw_) + (": " + message)).c_str());
  }

  void Outline(gt_outline_kind kind, Source source,
               const std::vector<const char*>& operands) const {
    Host().context_outline(raw_, kind, source.raw(), operands.data(), operands.size());
  }
  void Refuse(const std::string& what, const std::string& reason, Source source) const {
    Host().context_refuse(raw_, what.c_str(), reason.c_str(), source.raw());
  }

  gt_stage stage() const { return Host().context_stage(raw_); }
  std::string Note(const std::string& key) const { return Host().context_note(raw_, key.c_str()); }
  void LeaveNote(const std::string& key, const std::string& value) const {
    Host().context_set_note(raw_, key.c_str(), value.c_str());
  }
  // The notes that hold records; see records.h.
  template <typename Record>
  std::vector<Record> Read(const std::string& subject = "") const {
    return DecodeRecords<Record>(Note(Record::kKey + subject));
  }
  template <typename Record>
  void Leave(std::vector<Record> records, const std::string& subject = "") const {
    LeaveNote(Record::kKey + subject, EncodeRecords(std::move(records)));
  }
  Dim Bind(Dim size) const { return Host().context_bind(raw_, size.raw()); }
  bool Supports(Node node) const { return Host().context_supports(raw_, node.raw()) != 0; }
  Status Evaluate(Node node, std::vector<Buffer>* results) const {
    std::vector<gt_buffer*> buffers(node.result_count());
    Status status = Status::Adopt(Host().context_evaluate(raw_, node.raw(), buffers.data()));
    results->clear();
    if (status.ok()) {
      for (gt_buffer* buffer : buffers) results->push_back(Buffer::Adopt(buffer));
    }
    return status;
  }

  Status Run(Graph graph, const gt_type* types, size_t calls, gt_buffer* const* inputs,
             gt_buffer** outputs) const {
    return Status::Adopt(Host().context_run(raw_, graph.raw(), types, calls, inputs, outputs));
  }

  Status Cut(Node node, int32_t ranks, int32_t stride, int32_t axis, const Ints& segments,
             Node* piece) const {
    const gt_cut cut = {sizeof(gt_cut), ranks, stride, axis, segments.data(), segments.size()};
    gt_node* raw = nullptr;
    Status status = Status::Adopt(Host().context_cut(raw_, node.raw(), &cut, &raw));
    *piece = Node(raw);
    return status;
  }

  Status Pack(size_t operand, std::unique_ptr<Packing> packing, const void** packed) const {
    const std::string key = packing->key();
    gt_packing table = {};
    table.struct_size = sizeof(table);
    table.key = key.c_str();
    table.packed_bytes = packing->packed_bytes();
    table.pack = [](void* state, const void* from, void* to) {
      static_cast<Packing*>(state)->Pack(from, to);
    };
    if (packing->reversible()) {
      table.unpack = [](void* state, const void* from, void* to) {
        static_cast<Packing*>(state)->Unpack(from, to);
      };
    }
    table.destroy = [](void* state) { delete static_cast<Packing*>(state); };
    table.state = packing.release();
    return Status::Adopt(Host().context_pack(raw_, operand, &table, packed));
  }

 private:
  gt_context* raw_;
};

}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_CONTEXT_H_
