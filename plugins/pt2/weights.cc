#include "plugins/pt2/weights.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/programs.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::pt2 {
namespace {

// Strides of 0 let a few stored bytes stand for any number.
constexpr int64_t kLargestExpansion = int64_t{1} << 32;

// Where a tensor's elements lie in its payload. Strides and the offset count elements.
struct Layout {
  int64_t element_bytes;
  int64_t offset;
  Ints sizes;
  Ints strides;

  bool empty() const { return Contains(sizes, 0); }
  bool packed() const {
    int64_t expected = 1;
    for (size_t axis = sizes.size(); axis-- > 0; expected *= sizes[axis]) {
      if (sizes[axis] != 1 && strides[axis] != expected) return false;
    }
    return true;
  }
};

absl::StatusOr<std::string_view> Extent(const Layout& layout, std::string_view payload) {
  const auto negative = [](int64_t number) { return number < 0; };
  if (layout.offset < 0 || std::ranges::any_of(layout.sizes, negative) ||
      std::ranges::any_of(layout.strides, negative)) {
    return absl::DataLossError("it has a negative size, stride or offset");
  }
  if (layout.empty()) return std::string_view();
  int64_t last = layout.offset;
  bool overflow = false;
  for (size_t axis = 0; axis < layout.sizes.size(); ++axis) {
    int64_t reach = 0;
    overflow = overflow ||
               __builtin_mul_overflow(layout.sizes[axis] - 1, layout.strides[axis], &reach) ||
               __builtin_add_overflow(last, reach, &last);
  }
  if (overflow || last >= std::ssize(payload) / layout.element_bytes) {
    return absl::DataLossError("it reaches beyond the bytes stored for it");
  }
  return payload.substr(layout.offset * layout.element_bytes,
                        (last - layout.offset + 1) * layout.element_bytes);
}

absl::StatusOr<int64_t> PackedBytes(const Layout& layout, std::string_view extent) {
  if (layout.empty()) return 0;
  int64_t bytes = layout.element_bytes;
  for (const int64_t size : layout.sizes) {
    if (__builtin_mul_overflow(bytes, size, &bytes) ||
        bytes - std::ssize(extent) > kLargestExpansion) {
      return absl::ResourceExhaustedError("it expands to over 4 GiB more than is stored for it");
    }
  }
  return bytes;
}

// Copies the axes from `axis` on, and gives the end of what it wrote.
char* CopyStrided(const Layout& layout, size_t axis, const char* from, char* to) {
  if (axis == layout.sizes.size()) return std::copy_n(from, layout.element_bytes, to);
  for (int64_t i = 0; i < layout.sizes[axis]; ++i) {
    to = CopyStrided(layout, axis + 1, from + i * layout.strides[axis] * layout.element_bytes, to);
  }
  return to;
}

sdk::Buffer Borrow(const Bytes& payload, std::string_view extent) {
  const auto release = [](void* owner) {
    const std::unique_ptr<Bytes> bytes(static_cast<Bytes*>(owner));
    bytes->Evict(bytes->view);
  };
  return sdk::Buffer::Adopt((payload.mapped ? sdk::Host().buffer_map : sdk::Host().buffer_borrow)(
      extent.data(), extent.size(), release, new Bytes{extent, payload.owner, payload.mapped}));
}

absl::StatusOr<sdk::Buffer> ToBuffer(const Layout& layout, const Bytes& payload,
                                     std::string_view extent) {
  GT_ASSIGN_OR_RETURN(const int64_t bytes, PackedBytes(layout, extent));
  const bool aligned = reinterpret_cast<uintptr_t>(extent.data()) % layout.element_bytes == 0;
  if (bytes > 0 && aligned && layout.packed()) return Borrow(payload, extent);
  sdk::Buffer buffer;
  void* data = nullptr;
  GT_RETURN_IF_ERROR(sdk::Buffer::Create(bytes, &buffer, &data));
  if (bytes == 0) return buffer;
  if (layout.packed()) {
    std::memcpy(data, extent.data(), bytes);
  } else {
    CopyStrided(layout, 0, extent.data(), static_cast<char*>(data));
  }
  payload.Evict(extent);
  return buffer;
}

absl::StatusOr<sdk::Buffer> AbsentBuffer(const Layout& layout) {
  int64_t bytes = layout.element_bytes;
  for (const int64_t size : layout.sizes) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      return absl::DataLossError("it has an impossible size");
  }
  return sdk::Buffer::Adopt(sdk::Host().buffer_absent(bytes));
}

}  // namespace

Alias* Weights::NoteKey(const Spec& spec, Weight& weight) {
  if (spec.persistent) weight.keys.push_back(spec.target);
  weight.all_names.push_back(spec.target);
  return weight.alias;
}

absl::StatusOr<Alias*> Weights::Load(const Spec& spec, const TensorMeta& recorded) {
  const auto found = program_.payloads.find(spec.target);
  if (found == program_.payloads.end()) return absl::DataLossError("the archive lacks it");
  const Payload& payload = found->second;
  if (payload.pickled) return LoadSubclass(spec, payload.entry, recorded);
  if (const auto [slot, first_use] = storages_.try_emplace(payload.entry); first_use) {
    const std::optional<StoredEntry> stored = archive_.FindStored(payload.entry);
    GT_ASSIGN_OR_RETURN(slot->second.bytes, stored ? stored->bytes : archive_.Read(payload.entry));
  }
  RefuseUnless(IsComplex(payload.meta) == IsComplex(recorded), "it is stored in another dtype");
  return LoadTensor(spec, payload.entry,
                    IsComplex(recorded) ? tracer_.Keep(AsPairs(payload.meta)) : payload.meta);
}

absl::StatusOr<Alias*> Weights::LoadSubclass(const Spec& spec, const std::string& entry,
                                             const TensorMeta& recorded) {
  const auto [slot, first_use] = pickles_.try_emplace(entry);
  if (first_use) {
    GT_ASSIGN_OR_RETURN(slot->second, ReadInnerTensors(archive_, entry));
  }
  RefuseUnless(!slot->second.empty(),
               "it is pickled and wraps no plain tensors, and pickle is never run here");
  // A checkpoint could not hold it under its own name.
  RefuseUnless(!tracer_.emitter().for_training(),
               "a model with a tensor subclass cannot be trained; export the module after "
               "torchao's unwrap_tensor_subclass()");
  for (const InnerTensor& inner : slot->second) {
    const Spec part = {.kind = "buffer",
                       .target = absl::StrCat(spec.target, ".", inner.path),
                       .persistent = spec.persistent};
    const std::string storage = absl::StrCat(entry, "/", inner.storage);
    storages_.try_emplace(storage, Storage{inner.bytes});
    GT_ASSIGN_OR_RETURN(Alias* const tensor, LoadTensor(part, storage, inner.meta));
    tracer_.subclasses().AddInner(part.target, tensor);
  }
  const TensorType type = tracer_.symbols().TypeOf(recorded);
  Alias* stand_in =
      tracer_.NewRoot(tracer_.emitter().Integer(type.dtype, 0).Broadcast(type.shape), &recorded);
  tracer_.subclasses().AddSubclass(stand_in, spec.target);
  return stand_in;
}

absl::StatusOr<Alias*> Weights::LoadTensor(const Spec& spec, const std::string& entry,
                                           const TensorMeta& meta) {
  const std::string& name = spec.target;
  const bool trainable = spec.kind == "parameter" && meta.requires_grad;
  const TensorType type = tracer_.symbols().TypeOf(meta);
  const Layout layout = {static_cast<int64_t>(gt_dtype_size(type.dtype)), meta.offset.example,
                         Examples(meta.sizes), Examples(meta.strides)};

  Storage& storage = storages_.at(entry);
  // As on the meta device, where all weights share one entry, and nothing shows which are tied.
  const bool absent = !layout.empty() && storage.bytes.view.empty();
  const std::tuple view(meta.scalar_type, layout.offset, layout.sizes, layout.strides);
  if (const auto tied = storage.views.find(view); tied != storage.views.end() && !absent) {
    Weight& weight = weights_[tied->second];
    const bool was_trainable = weight.constant.node().GetFlag("trainable");
    RefuseUnless(!tracer_.emitter().for_training() || was_trainable == trainable,
                 "it is tied to another weight, and only one of them requires a gradient");
    return NoteKey(spec, weight);
  }

  GT_ASSIGN_OR_RETURN(const std::string_view extent,
                      absent ? std::string_view() : Extent(layout, storage.bytes.view));
  GT_ASSIGN_OR_RETURN(const sdk::Buffer buffer,
                      absent ? AbsentBuffer(layout) : ToBuffer(layout, storage.bytes, extent));
  if (type.dtype == GT_BOOL && !extent.empty()) {
    const auto* flags = static_cast<const uint8_t*>(buffer.data());
    if (*std::max_element(flags, flags + buffer.size()) > 1) {
      return absl::DataLossError("it holds a bool that is neither 0 nor 1");
    }
  }
  const Tensor constant = tracer_.emitter().Op("constant", {},
                                               {{"dtype", type.dtype},
                                                {"shape", layout.sizes},
                                                {"data", buffer},
                                                {"name", name},
                                                {"trainable", trainable}});
  storage.views[view] = weights_.size();
  weights_.push_back({name, entry, extent, constant, tracer_.NewRoot(constant, &meta)});
  weights_.back().alias->set_external();
  return NoteKey(spec, weights_.back());
}

void Weights::EmitStateDict() {
  std::vector<sdk::record::WeightKey> keys;
  for (const Weight& weight : weights_) {
    tracer_.Attempt("weight " + weight.name, weight.constant.node().source(), [&] {
      if (weight.constant.node().GetFlag("trainable") && tracer_.emitter().for_training()) {
        RefuseUnless(!weight.alias->written(),
                     "the forward pass changes it, so it cannot be trained");
        RefuseOverlap(weight);
      }
      for (const std::string& key : weight.keys) keys.push_back({key, weight.name});
    });
  }
  tracer_.emitter().graph().SetMetadata(sdk::record::WeightKey::kKey, sdk::EncodeRecords(keys));
}

void Weights::EmitNames() {
  std::vector<sdk::record::TensorName> names;
  for (const Weight& weight : weights_) {
    const Weight* other = FindOverlap(weight);
    for (const std::string& name : weight.all_names)
      names.push_back({name, weight.name, other != nullptr ? other->name : ""});
  }
  tracer_.emitter().graph().SetMetadata(sdk::record::TensorName::kKey, sdk::EncodeRecords(names));
}

const Weights::Weight* Weights::FindOverlap(const Weight& weight) const {
  for (const auto& [view, index] : storages_.at(weight.entry).views) {
    const Weight& other = weights_[index];
    if (&other == &weight || other.extent.empty() || weight.extent.empty()) continue;
    if (other.extent.begin() < weight.extent.end() && weight.extent.begin() < other.extent.end())
      return &other;
  }
  return nullptr;
}

void Weights::RefuseOverlap(const Weight& written) const {
  if (const Weight* other = FindOverlap(written))
    Refuse("it is written, and shares part of its storage with " + other->name);
}

Tensor Weights::NewState(const Weight& weight) {
  const sdk::Node constant = weight.constant.node();
  sdk::Builder builder(tracer_.emitter().graph(), constant);
  const sdk::Value state = builder.Op("state", {},
                                      {{"dtype", weight.constant.dtype()},
                                       {"shape", weight.constant.shape()},
                                       {"data", constant.GetBuffer("data")},
                                       {"name", weight.name}});
  if (!builder.status().ok()) Refuse(builder.status().message());
  return {state, &tracer_.emitter()};
}

absl::Status Weights::EmitUpdates() {
  GT_RETURN_IF_ERROR(checksums_.Finish());
  // Constants are replaced last, since one weight's final value may be another's constant.
  std::vector<std::pair<Tensor, Tensor>> replacements;
  for (const Weight& weight : weights_) {
    if (!weight.alias->written()) continue;
    tracer_.Attempt("weight " + weight.name, weight.constant.node().source(), [&] {
      RefuseOverlap(weight);
      const Tensor state = NewState(weight);
      tracer_.emitter().Create("update", {state, weight.alias->Read()});
      replacements.emplace_back(weight.constant, state);
    });
  }
  for (const auto& [constant, state] : replacements) {
    GT_RETURN_IF_ERROR(constant.ReplaceUsesWith(state));
    GT_RETURN_IF_ERROR(constant.node().Erase());
  }
  return absl::OkStatus();
}

}  // namespace geartrain::pt2
