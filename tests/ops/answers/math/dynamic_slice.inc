{"dynamic_slice(" GRID ", int64 1, size=2, axis=1)", {"[[2, 3], [5, 6]]"}},
{"dynamic_slice(" GRID ", int32 -1, size=1)", {"[[4, 5, 6]]"}},
{"dynamic_update_slice(" GRID ", [[7, 8], [9, 10]], int64 -3, axis=-1)",
 {"[[7, 8, 3], [9, 10, 6]]"}},
