// Reduces kTerms terms into each of kOutputs outputs. kReducers threads of kSplits blocks share an
// output. Neighbouring threads read neighbouring terms if kAlongRows, and else neighbouring
// outputs. Needs Total, Identity, Combine, Place, Produce, Lift and Deliver.
KERNEL {
  constexpr int kGroups = kThreads / kReducers;
  constexpr int kKept = kAlongRows ? 1 : kWidth;
  constexpr int kStep = kAlongRows ? kWidth : 1;
  const int thread = threadIdx.x;
  const int group = kAlongRows ? thread / kReducers : thread % kGroups;
  const int reducer = kAlongRows ? thread % kReducers : thread / kGroups;
  const Index split = blockIdx.x % kSplits;
  const Index output = (Index(blockIdx.x) / kSplits * kGroups + group) * kKept;

  Total totals[kKept];
  UNROLLED for (int k = 0; k < kKept; ++k) totals[k] = Identity();
  if (output < kOutputs) {
    for (Index term = (split * kReducers + reducer) * kStep; term < kTerms;
         term += kSplits * kReducers * kStep) {
      const auto x = Produce(a, Place(output, term));
      UNROLLED for (int k = 0; k < kWidth; ++k) totals[k % kKept] =
          Combine(totals[k % kKept], Lift(x.at[k], term + k % kStep));
    }
  }

  Total* shared = reinterpret_cast<Total*>(shared_memory);
  UNROLLED for (int k = 0; k < kKept; ++k) {
    shared[thread] = totals[k];
    for (int half = kReducers / 2; half > 0; half /= 2) {
      __syncthreads();
      if (reducer < half)
        shared[thread] =
            Combine(shared[thread], shared[thread + half * (kAlongRows ? 1 : kGroups)]);
    }
    if (reducer == 0 && output < kOutputs) Deliver(a, output + k, split, shared[thread]);
    if (k + 1 < kKept) __syncthreads();
  }
}
