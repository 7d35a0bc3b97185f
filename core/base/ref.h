// Reference counting for objects that C code holds by plain pointer.
#ifndef CORE_BASE_REF_H_
#define CORE_BASE_REF_H_

#include <atomic>
#include <utility>

namespace geartrain {

// An object starts with one reference.
template <typename T>
class RefCounted {
 public:
  void Retain() const { references_.fetch_add(1, std::memory_order_relaxed); }
  void Release() const {
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      delete static_cast<const T*>(this);
    }
  }
  bool shared() const { return references_.load(std::memory_order_acquire) > 1; }

 private:
  friend T;
  RefCounted() = default;

  mutable std::atomic<int> references_ = 1;
};

template <typename T>
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : Ref(Share(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.Detach()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): the analyzer cannot follow the count.
    if (object_ != nullptr) object_->Release();
  }

  static Ref Adopt(T* object) {
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  static Ref Share(T* object) {
    if (object != nullptr) object->Retain();
    return Adopt(object);
  }
  // Hands the reference to the caller.
  T* Detach() { return std::exchange(object_, nullptr); }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }
  friend bool operator==(const Ref&, const Ref&) = default;

 private:
  T* object_ = nullptr;
};

}  // namespace geartrain

#endif  // CORE_BASE_REF_H_
