// Sorts each line along an axis, or finds a part of its order.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/steps.h"
#include "hwy/contrib/sort/vqsort.h"

namespace geartrain::cpu {
namespace {

uint64_t RankIn(uint64_t key) { return key >> 32; }
uint64_t RankIn(hwy::uint128_t key) { return key.hi; }
int64_t PlaceIn(uint64_t key) { return static_cast<uint32_t>(key); }
int64_t PlaceIn(hwy::uint128_t key) { return static_cast<int64_t>(key.lo); }

// Brings the `count` lowest keys to the front, with the highest of them last.
template <typename Key>
void KeepLowest(Key* keys, int64_t held, int64_t count) {
  hwy::VQSelect(keys, held, count - 1, hwy::SortAscending());
}

// `Bits` has an element's size. See KeyedLine for keys and ranks.
template <typename Bits, typename Key>
class SortStep : public Step {
 public:
  SortStep(sdk::Node node, const Access& x, KeyKernel write_keys, const Device& device)
      : x_(x),
        write_keys_(write_keys),
        descending_(node.GetFlag("descending")),
        lines_(Lines::Along(x.view.sizes, node.GetInt("axis"))),
        wanted_(Lines::Along(node.result().sizes(), node.GetInt("axis"))),
        skipped_(node.Is("top_k") ? node.GetInt("skip") : 0),
        end_(skipped_ + wanted_.length),
        room_(kSieveFactor * end_ < lines_.length
                  ? std::min(lines_.length, 2 * end_ + kSievedAtOnce)
                  : lines_.length),
        threads_(static_cast<int>(
            std::min<int64_t>(device.ThreadsForElements(4 * lines_.elements()), lines_.count()))) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const auto* x = reinterpret_cast<const Bits*>(StartOf(x_, operands));
    ParallelRanges(threads_, lines_.count(), [&](int64_t first, int64_t last, int thread) {
      auto* keys = reinterpret_cast<Key*>(static_cast<std::byte*>(workspace) + thread * KeyBytes());
      for (int64_t line = first; line < last; ++line) {
        const Bits* elements = x + lines_.StartOf(line);
        Order(elements, keys);
        int64_t at = wanted_.StartOf(line);
        for (int64_t i = skipped_; i < end_; ++i, at += lines_.inner) {
          const int64_t place = static_cast<int64_t*>(results[1])[at] = PlaceIn(keys[i]);
          std::memcpy(static_cast<Bits*>(results[0]) + at, elements + place * lines_.inner,
                      sizeof(Bits));
        }
      }
    });
    return {};
  }
  const char* kernel() const override { return wanted_.length < lines_.length ? "top_k" : "sort"; }
  size_t workspace_bytes() const override { return threads_ * KeyBytes(); }
  double flops() const override { return static_cast<double>(lines_.elements()); }

 private:
  // Of a line that is this many times longer than its wanted part, most elements get no key.
  static constexpr int64_t kSieveFactor = 16;
  static constexpr int64_t kSievedAtOnce = 256;

  int64_t KeyBytes() const { return RoundUp(room_ * int64_t{sizeof(Key)}, 128); }

  // Leaves the wanted keys where a full sort would.
  void Order(const Bits* elements, Key* keys) const {
    const KeyedLine line = {elements, lines_.inner, descending_};
    uint64_t highest = UINT64_MAX;
    int64_t held = 0;
    for (int64_t next = 0; next < lines_.length;) {
      if (room_ < lines_.length && room_ - held < kSievedAtOnce) {
        KeepLowest(keys, held, end_);
        held = end_;
        // A later element loses a tie.
        if (RankIn(keys[end_ - 1]) == 0) break;
        highest = RankIn(keys[end_ - 1]) - 1;
      }
      const int64_t last = std::min(lines_.length, next + (room_ - held));
      held += write_keys_(line, next, last, highest, reinterpret_cast<uint64_t*>(keys + held));
      next = last;
    }
    if (held > end_) KeepLowest(keys, held, end_);
    if (held > end_ && wanted_.length == 1) return;
    if (skipped_ > 0) KeepLowest(keys, end_, skipped_);
    hwy::VQSort(keys + skipped_, wanted_.length, hwy::SortAscending());
  }

  Access x_;
  KeyKernel write_keys_;
  bool descending_;
  Lines lines_;
  Lines wanted_;
  int64_t skipped_;
  int64_t end_;
  int64_t room_;  // For keys.
  int threads_;
};

}  // namespace

std::unique_ptr<Step> PlanSort(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  const KeyKernel keys = FindKeyKernel(device.isa, node.operand(0).dtype());
  if (!operands || keys == nullptr) return nullptr;
  const Access& x = (*operands)[0];
  const int64_t bytes = BytesOf(x.dtype);
  if (bytes == 8)
    return std::make_unique<SortStep<uint64_t, hwy::uint128_t>>(node, x, keys, device);
  if (x.view.sizes[node.GetInt("axis")] > UINT32_MAX) return nullptr;
  if (bytes == 4) return std::make_unique<SortStep<uint32_t, uint64_t>>(node, x, keys, device);
  if (bytes == 2) return std::make_unique<SortStep<uint16_t, uint64_t>>(node, x, keys, device);
  return std::make_unique<SortStep<uint8_t, uint64_t>>(node, x, keys, device);
}

}  // namespace geartrain::cpu
