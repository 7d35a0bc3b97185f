#include "plugins/pt2/trace/alias.h"

#include <algorithm>
#include <utility>

namespace geartrain::pt2 {

View ReshapeView(const Shape& shape) {
  return {[shape](Tensor base) { return base.Reshape(shape); },
          [](Tensor base, Tensor part) { return part.Reshape(base.shape()); }};
}

View DetachedView() {
  return {[](Tensor base) { return base.Detach(); },
          [](Tensor base, Tensor part) { return part.Detach(base); }};
}

Alias::Alias(Alias* base, View view)
    : root_(base->root_),
      base_(base),
      view_(std::move(view)),
      value_(view_.read(base->Read())),
      version_(root_->version_) {}

Tensor Alias::Read() {
  std::vector<Alias*> stale;
  for (Alias* alias = this; alias->version_ != root_->version_; alias = alias->base_) {
    stale.push_back(alias);
  }
  for (; !stale.empty(); stale.pop_back()) {
    Alias& alias = *stale.back();
    alias.value_ = alias.view_.read(alias.base_->value_);
    alias.version_ = root_->version_;
  }
  return value_;
}

void Alias::Write(Tensor value) {
  RefuseUnless(!root_->frozen_,
               "after view_as_real, neither tensor can be changed in place; change a clone");
  const Tensor old = Read();
  value = value.To(old.dtype()).Broadcast(old.shape());
  const std::vector<Alias*> chain = Chain();
  if (std::any_of(chain.begin(), chain.end(), [](Alias* alias) { return !alias->view_.write; })) {
    return WriteByScatter(chain, value);
  }
  Tensors values = {value};
  for (Alias* alias : chain) {
    values.push_back(alias->view_.write(alias->base_->value_, values.back()));
  }
  root_->value_ = values.back();
  ++root_->version_;
  for (size_t i = 0; i < chain.size(); ++i) {
    chain[i]->value_ = values[i];
    chain[i]->version_ = root_->version_;
  }
}

std::vector<Alias*> Alias::Chain() {
  std::vector<Alias*> chain;
  for (Alias* alias = this; alias != root_; alias = alias->base_) chain.push_back(alias);
  return chain;
}

// Applying the views to the root's own element numbers tells where each element belongs.
void Alias::WriteByScatter(const std::vector<Alias*>& chain, Tensor value) {
  const Tensor whole = root_->value_;
  const Tensor flat = whole.Flatten();
  Tensor places = flat.Iota(0).Reshape(whole.shape());
  for (auto alias = chain.rbegin(); alias != chain.rend(); ++alias) {
    places = (*alias)->view_.read(places);
  }
  root_->value_ =
      flat.emitter().Op("scatter", {flat, value, places}, {{"axis", 0}}).Reshape(whole.shape());
  ++root_->version_;
}

}  // namespace geartrain::pt2
