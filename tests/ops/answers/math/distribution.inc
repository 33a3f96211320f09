// The words of seed 0 begin cb63db8c 50282a4d f5b1dcfb 8afd3d08.
{"uniform(shape=[4], seed=0)",
 {"[0x0.cb63dbp0, 0x0.50282ap0, 0x0.f5b1dcp0, 0x0.8afd3dp0]"}},
{"normal(shape=[4], mean=10, std=2, seed=0)", {"[6.68861721, 11.1052797, 7.03418596, 7.84573019]"}},
{"bernoulli([0.79, 0.32, 1, 0], seed=0)", {"[0, 1, 1, 0]"}},
