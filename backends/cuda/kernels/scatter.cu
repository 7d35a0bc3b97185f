// The thread of the first pick of a place combines all picks of it, in their order. So there are
// no atomics, and a sum is the same on every run. The updates are [outer, kPicks, kInner], and the
// result [outer, kPlaces, kInner]. If kSorted, Pick has equal places side by side.
// Needs Total, Combine, Pick, Place, Update, Old and Write.
DEVICE void Element(const Arguments& a, Index i) {
  const Index outer = i / kInner / kPicks;
  const Index first = i / kInner % kPicks;
  const auto place_at = [&](Index position) { return Place(a, Pick(a, position)).at[0]; };
  const i64 place = place_at(first);
  if (place < 0) return;
  for (Index position = kSorted && first > 0 ? first - 1 : 0; position < first; ++position) {
    if (place_at(position) == place) return;
  }
  const Index target = (outer * kPlaces + Index(place)) * kInner + i % kInner;
  auto totals = Old(a, target);
  for (Index position = first; position < kPicks; ++position) {
    if (place_at(position) == place) {
      const auto x = Update(a, (outer * kPicks + Pick(a, position)) * kInner + i % kInner);
      UNROLLED for (int k = 0; k < kRun; ++k) totals.at[k] = Combine(totals.at[k], x.at[k]);
    } else if (kSorted) {
      break;
    }
  }
  Write(a, target, totals);
}
