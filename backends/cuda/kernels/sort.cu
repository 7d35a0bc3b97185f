// A bitonic sort of the places of each row of kLength, padded to kPadded, a power of two. A block
// has a chunk of 2 * kThreads. Needs Order, and Before, which compares two places of a row.
//
// The launch's numbers are the size of the sequences being merged, and the distance of the first
// exchange. A distance within a chunk goes on down to 1. A size of 0 sorts each chunk from scratch.
constexpr Index kChunk = 2 * kThreads;

DEVICE void Exchange(const Arguments& a, Index row, Index pair, Index size, Index distance) {
  const Index low = pair / distance * 2 * distance + pair % distance;
  i64* order = Order(a) + row * kPadded;
  const i64 x = order[low];
  const i64 y = order[low + distance];
  const bool ascends = x >= i64(kLength) || y >= i64(kLength) ? x < y : Before(a, row, x, y);
  if (ascends == ((low & size) == 0)) return;
  order[low] = y;
  order[low + distance] = x;
}

KERNEL {
  const Index row = blockIdx.x / (kPadded / kChunk);
  const Index pair = blockIdx.x % (kPadded / kChunk) * kThreads + threadIdx.x;
  const bool starts = a.numbers[0] == 0;
  if (starts) {
    for (Index i = 2 * pair; i < 2 * pair + 2; ++i) Order(a)[row * kPadded + i] = i;
  } else if (Index(a.numbers[1]) >= kChunk) {
    return Exchange(a, row, pair, a.numbers[0], a.numbers[1]);
  }
  const Index last = starts ? kChunk : a.numbers[0];
  for (Index size = starts ? 2 : last; size <= last; size *= 2) {
    for (Index distance = starts ? size / 2 : a.numbers[1]; distance > 0; distance /= 2) {
      __syncthreads();
      Exchange(a, row, pair, size, distance);
    }
  }
}
