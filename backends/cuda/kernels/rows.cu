// Softmax and the norms. A block takes one row of kLength, which stays in the cache between passes.
// Needs Lane, Produce and Finish, and for the norms kEpsilon, Scale and Bias.
template <bool kMax>
DEVICE Lane AcrossBlock(Lane x) {
  x = AcrossWarp<kMax>(x);
  if (kThreads == kWarp) return x;
  Lane* shared = reinterpret_cast<Lane*>(shared_memory);
  if (threadIdx.x % kWarp == 0) shared[threadIdx.x / kWarp] = x;
  __syncthreads();
  x = shared[0];
  UNROLLED for (int warp = 1; warp < kThreads / kWarp; ++warp) x =
      kMax ? Max(x, shared[warp]) : x + shared[warp];
  __syncthreads();
  return x;
}

template <bool kMax, typename Term>
DEVICE Lane AcrossRow(const Arguments& a, Term term) {
  Lane total = kMax ? -Lane(Infinity()) : Lane(0);
  for (Index column = threadIdx.x * kWidth; column < kLength; column += kThreads * kWidth) {
    const auto x = Produce(a, Index(blockIdx.x) * kLength + column);
    UNROLLED for (int k = 0; k < kWidth; ++k) total =
        kMax ? Max(total, term(x.at[k])) : total + term(x.at[k]);
  }
  return AcrossBlock<kMax>(total);
}

KERNEL {
#if SOFTMAX
  const Lane top = AcrossRow<true>(a, [](Lane x) { return x; });
  const Lane sum = AcrossRow<false>(a, [=](Lane x) { return Exp(x - top); });
#else
  const Lane mean = kCentred ? AcrossRow<false>(a, [](Lane x) { return x; }) / kLength : Lane(0);
  const Lane squares = AcrossRow<false>(a, [=](Lane x) { return (x - mean) * (x - mean); });
  const Lane normalizer = 1 / Sqrt(squares / kLength + kEpsilon);
#endif
  for (Index column = threadIdx.x * kWidth; column < kLength; column += kThreads * kWidth) {
    const Index i = Index(blockIdx.x) * kLength + column;
    auto x = Produce(a, i);
#if SOFTMAX
    UNROLLED for (int k = 0; k < kWidth; ++k) x.at[k] =
        kLogarithm ? x.at[k] - top - Log(sum) : Exp(x.at[k] - top) / sum;
#else
    const auto scale = Scale(a, column);
    const auto bias = Bias(a, column);
    UNROLLED for (int k = 0; k < kWidth; ++k) x.at[k] =
        (x.at[k] - mean) * normalizer * scale.at[k] + bias.at[k];
#endif
    Finish(a, i, x);
  }
}
