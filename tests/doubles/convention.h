// Compares our declaration of a vendor's function, with void* and int, to the vendor's own.
#ifndef TESTS_DOUBLES_CONVENTION_H_
#define TESTS_DOUBLES_CONVENTION_H_

#include <cstddef>
#include <type_traits>

namespace geartrain::doubles {

// What decides how a value is passed.
template <size_t kBytes, bool kPointer, bool kFloat, bool kStruct>
struct Passing {};
template <typename T>
using PassingOf =
    Passing<sizeof(T), std::is_pointer_v<T>, std::is_floating_point_v<T>, std::is_class_v<T>>;

template <typename Function>
struct Convention;
template <typename Result, typename... Parameters>
struct Convention<Result(Parameters...)> {
  using Type = PassingOf<Result>(PassingOf<Parameters>...);
};

template <typename Ours, typename Theirs>
constexpr bool kSameConvention =
    std::is_same_v<typename Convention<Ours>::Type, typename Convention<Theirs>::Type>;

}  // namespace geartrain::doubles

#endif  // TESTS_DOUBLES_CONVENTION_H_
