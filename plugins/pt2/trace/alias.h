// PyTorch's mutable tensors and their views, in terms of pure values.
#ifndef PLUGINS_PT2_TRACE_ALIAS_H_
#define PLUGINS_PT2_TRACE_ALIAS_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "geartrain/kit/tensor.h"
#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

struct View {
  // Picks elements from a tensor of the base's shape, whatever its dtype.
  std::function<Tensor(Tensor base)> read;
  // Gives the base with `part` in place of what `read` picks. A view that may pick an element
  // twice has none.
  std::function<Tensor(Tensor base, Tensor part)> write;
};

View ReshapeView(const Shape& shape);
// No gradient goes from it to its base, and a write through it leaves that of the base as it is.
View DetachedView();

// A tensor that owns its storage (a root), or a view of another Alias, which must outlive it. A
// write travels up to the root, and the root's other views catch up when they are next read.
class Alias {
 public:
  Alias(Tensor value, const TensorMeta* meta) : root_(this), meta_(meta), value_(value) {}
  Alias(Alias* base, View view);
  Alias(const Alias&) = delete;
  Alias& operator=(const Alias&) = delete;

  Tensor Read();
  // Converts and broadcasts `value` to this tensor's type.
  void Write(Tensor value);

  // For a copy that stands in for a view, and for what it was copied from.
  void Freeze() { root_->frozen_ = true; }

  Alias* root() const { return root_; }
  // Through any view of the root.
  int64_t write_count() const { return root_->version_; }
  bool written() const { return write_count() > 0; }
  // How PyTorch laid the root out in memory.
  const TensorMeta* root_meta() const { return root_->meta_; }
  // Whether this very tensor is an input or a weight.
  bool external() const { return external_; }
  void set_external() { external_ = true; }

 private:
  // The views from this one up to the root, which is left out.
  std::vector<Alias*> Chain();
  void WriteByScatter(const std::vector<Alias*>& chain, Tensor value);

  Alias* root_;
  Alias* base_ = nullptr;
  const TensorMeta* meta_ = nullptr;
  View view_;
  Tensor value_;
  int64_t version_ = 0;  // How many writes to the root `value_` reflects.
  bool external_ = false;
  bool frozen_ = false;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_ALIAS_H_
