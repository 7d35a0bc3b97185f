// Each thread takes kWidth consecutive elements of kCount. Needs Element.
KERNEL {
  const Index i = (Index(blockIdx.x) * kThreads + threadIdx.x) * kWidth;
  if (i < kCount) Element(a, i);
}
