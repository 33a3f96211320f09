{"recompute(T<m, n>, T<n>, int32<n>, results=2)", FULL_WIDTH, DERIVED},
