{"batch_norm([[1], [3]], [2], [10], eps=0, track_running_stats=false)", {"[[8], [12]]"}},
{"batch_norm([[1], [3]], _, _, [1], [4], eps=0, training=false)", {"[[0], [1]]"}},
{"group_norm([[1, 3, 10, 20]], [1, 2, 3, 4], num_groups=2, eps=0)", {"[[-1, 2, -3, 4]]"}},
