// A block takes one row of kLength, whose elements lie kInner apart. Each thread totals a stretch,
// and then scans it from the total of those before. Needs Total, Identity, Combine, Read and Write.
KERNEL {
  constexpr Index kStretch = (kLength + kThreads - 1) / kThreads;
  const Index row = Index(blockIdx.x) / kInner * kLength * kInner + blockIdx.x % kInner;
  const Index first = threadIdx.x * kStretch;
  const Index end = first + kStretch < kLength ? first + kStretch : kLength;
  Total total = Identity();
  for (Index i = first; i < end; ++i) total = Combine(total, Read(a, row + i * kInner).at[0]);
  Total* shared = reinterpret_cast<Total*>(shared_memory);
  shared[threadIdx.x] = total;
  __syncthreads();
  total = Identity();
  for (unsigned thread = 0; thread < threadIdx.x; ++thread) total = Combine(total, shared[thread]);
  for (Index i = first; i < end; ++i) {
    total = Combine(total, Read(a, row + i * kInner).at[0]);
    Write(a, row + i * kInner, Splat<1>(total));
  }
}
