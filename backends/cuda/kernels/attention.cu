// Attention and its gradient, with no matrix of scores in memory and no atomics.
//
// A warp owns a query, or in the last pass a key. A block goes through the other side in tiles of
// kWarp, one to a thread. The heads of a group count as further queries, and so share each tile.
// Needs Lane, the sizes, and accessors that take a batch, a head, a position and an element.
constexpr Index kMembers = kHeads / kGroups;
constexpr Index kRows = kQueries * kMembers;
constexpr int kWarps = kThreads / kWarp;

struct Row {
  Index batch, head, query;
};

// An odd stride spreads a column over all banks.
template <int kSize>
struct Side {
  Lane tile[kWarp][kSize | 1];
  Lane own[kWarps][kSize];
};

struct Memory {
  Side<kDepth> products;     // Queries and keys.
  Side<kValueDepth> values;  // Values, and the gradient of the result.
  Lane weights[kWarps][kWarp];
};
static_assert(sizeof(Memory) <= kSharedBytes);

// A thread's share of a vector: every kWarp-th element.
template <int kSize>
struct Share {
  static constexpr int kCount = (kSize + kWarp - 1) / kWarp;
  Lane at[kCount];
};

DEVICE Memory& Shared() { return *reinterpret_cast<Memory*>(shared_memory); }
DEVICE int Warp() { return threadIdx.x / kWarp; }
DEVICE int Seat() { return threadIdx.x % kWarp; }

DEVICE Row RowOf(Index batch, Index group, Index row) {
  return {batch, group * kMembers + row % kMembers, row / kMembers};
}

template <int kSize, typename Read>
DEVICE void LoadOwn(Side<kSize>& side, bool exists, Read read) {
  for (int e = Seat(); e < kSize; e += kWarp) side.own[Warp()][e] = exists ? read(e) : Lane(0);
}

template <int kSize, typename Read>
DEVICE void LoadTile(Side<kSize>& side, Index first, Index end, Read read) {
  for (int i = threadIdx.x; i < kWarp * kSize; i += kThreads) {
    const Index position = first + i / kSize;
    side.tile[i / kSize][i % kSize] = position < end ? read(position, i % kSize) : Lane(0);
  }
}

template <int kSize>
DEVICE Lane Dot(const Side<kSize>& side) {
  Lane sum = 0;
  _Pragma("unroll 8") for (int e = 0; e < kSize; ++e) {
    sum = Fma(side.own[Warp()][e], side.tile[Seat()][e], sum);
  }
  return sum;
}

// Adds each vector of the tile, times the weight that its thread brings.
template <int kSize>
DEVICE void Accumulate(Share<kSize>& sums, Lane weight, const Side<kSize>& side) {
  Lane* weights = Shared().weights[Warp()];
  weights[Seat()] = weight;
  __syncwarp();
  // The tile is summed by itself, so that its terms are not rounded to the size of the total.
  Share<kSize> tile = {};
  _Pragma("unroll 8") for (int j = 0; j < kWarp; ++j) {
    UNROLLED for (int k = 0; k < Share<kSize>::kCount; ++k) {
      const int e = Seat() + k * kWarp;
      if (e < kSize) tile.at[k] = Fma(weights[j], side.tile[j][e], tile.at[k]);
    }
  }
  UNROLLED for (int k = 0; k < Share<kSize>::kCount; ++k) sums.at[k] += tile.at[k];
  __syncwarp();
}

template <int kSize, typename Write>
DEVICE void StoreShare(const Share<kSize>& sums, Write write) {
  UNROLLED for (int k = 0; k < Share<kSize>::kCount; ++k) {
    if (Seat() + k * kWarp < kSize) write(Seat() + k * kWarp, sums.at[k]);
  }
}

struct Pair {
  Lane score;
  Lane kept;  // What dropout multiplies the weight by.
};

DEVICE Pair PairOf(const Arguments& a, Row row, Index key) {
  if (row.query >= kQueries || key >= kKeys || (kCausal && key > row.query))
    return {-Lane(Infinity()), 0};
  return {Masked(a, row.batch, row.head, row.query, key, Dot(Shared().products) * kScale),
          Kept(a, row.batch, row.head, row.query, key)};
}

#if PASS != KEY_GRADIENTS
template <typename Visit>
DEVICE void ForEachTile(const Arguments& a, Index batch, Index group, Index end, Visit visit) {
  for (Index first = 0; first < end; first += kWarp) {
    LoadTile(Shared().products, first, kKeys,
             [&](Index key, int e) { return Key(a, batch, group, key, e); });
    LoadTile(Shared().values, first, kKeys,
             [&](Index key, int e) { return Value(a, batch, group, key, e); });
    __syncthreads();
    visit(first + Seat());
    __syncthreads();
  }
}

KERNEL {
  constexpr Index kBlocks = (kRows + kWarps - 1) / kWarps;
  const Index batch = blockIdx.x / kBlocks / kGroups;
  const Index group = blockIdx.x / kBlocks % kGroups;
  const Index first_row = blockIdx.x % kBlocks * kWarps;
  const Row row = RowOf(batch, group, first_row + Warp());
  const bool exists = row.query < kQueries;
  const Index reach = (first_row + kWarps - 1) / kMembers + 1;
  const Index end = kCausal && reach < kKeys ? reach : kKeys;
  Memory& shared = Shared();
  LoadOwn(shared.products, exists, [&](int e) { return Query(a, batch, row.head, row.query, e); });
#if PASS == FORWARD
  Share<kValueDepth> sums = {};
#else
  LoadOwn(shared.values, exists, [&](int e) { return Gradient(a, batch, row.head, row.query, e); });
  Lane mean = 0;
#endif

  // Weights are relative to the highest score so far.
  Lane top = -Lane(Infinity());
  Lane base = 0;
  Lane total = 0;
  ForEachTile(a, batch, group, end, [&](Index key) {
    const Pair pair = PairOf(a, row, key);
    const Lane earlier = top;
    top = Max(top, AcrossWarp<true>(pair.score));
    base = top == -Lane(Infinity()) ? Lane(0) : top;
    const Lane decay = Exp(earlier - base);
    const Lane weight = Exp(pair.score - base);
    total = total * decay + weight;
#if PASS == FORWARD
    UNROLLED for (int k = 0; k < sums.kCount; ++k) sums.at[k] *= decay;
    Accumulate(sums, weight * pair.kept, shared.values);
#else
    mean = mean * decay + weight * pair.kept * Dot(shared.values);
#endif
  });
  total = AcrossWarp<false>(total);
  const Lane normalizer = total == 0 ? Lane(0) : 1 / total;

#if PASS == FORWARD
  if (!exists) return;
  StoreShare(sums,
             [&](int e, Lane x) { Result(a, batch, row.head, row.query, e, x * normalizer); });
#else
  mean = AcrossWarp<false>(mean) * normalizer;
  Share<kDepth> sums = {};
  ForEachTile(a, batch, group, end, [&](Index key) {
    const Pair pair = PairOf(a, row, key);
    const Lane weight = Exp(pair.score - base) * normalizer;
    Accumulate(sums, weight * (pair.kept * Dot(shared.values) - mean) * kScale, shared.products);
  });
  if (!exists) return;
  StoreShare(sums, [&](int e, Lane x) { OfQuery(a, batch, row.head, row.query, e, x); });
  if (Seat() < 3)
    Remember(a, batch, row.head, row.query, Seat(),
             Seat() == 0   ? base
             : Seat() == 1 ? normalizer
                           : mean);
#endif
}
#else
KERNEL {
  constexpr Index kBlocks = (kKeys + kWarps - 1) / kWarps;
  const Index batch = blockIdx.x / kBlocks / kGroups;
  const Index group = blockIdx.x / kBlocks % kGroups;
  const Index first_key = blockIdx.x % kBlocks * kWarps;
  const Index key = first_key + Warp();
  Memory& shared = Shared();
  LoadOwn(shared.products, key < kKeys, [&](int e) { return Key(a, batch, group, key, e); });
  LoadOwn(shared.values, key < kKeys, [&](int e) { return Value(a, batch, group, key, e); });
  Share<kDepth> of_key = {};
  Share<kValueDepth> of_value = {};
  for (Index first = kCausal ? first_key * kMembers : 0; first < kRows; first += kWarp) {
    LoadTile(shared.products, first, kRows, [&](Index position, int e) {
      const Row row = RowOf(batch, group, position);
      return Query(a, batch, row.head, row.query, e);
    });
    LoadTile(shared.values, first, kRows, [&](Index position, int e) {
      const Row row = RowOf(batch, group, position);
      return Gradient(a, batch, row.head, row.query, e);
    });
    __syncthreads();
    const Row row = RowOf(batch, group, first + Seat());
    const auto recall = [&](int what) {
      return row.query < kQueries ? Recall(a, batch, row.head, row.query, what) : Lane(0);
    };
    const Pair pair = PairOf(a, row, key);
    const Lane weight = Exp(pair.score - recall(0)) * recall(1);
    Accumulate(of_key, weight * (pair.kept * Dot(shared.values) - recall(2)) * kScale,
               shared.products);
    Accumulate(of_value, weight * pair.kept, shared.values);
    __syncthreads();
  }
  if (key >= kKeys) return;
  StoreShare(of_key, [&](int e, Lane x) { OfKey(a, batch, group, key, e, x); });
  StoreShare(of_value, [&](int e, Lane x) { OfValue(a, batch, group, key, e, x); });
}
#endif
