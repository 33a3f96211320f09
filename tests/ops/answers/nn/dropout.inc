// Seed 0 draws the published block for a counter and a key of zeros. The words of the stream
// that it selects are cb63db8c 50282a4d f5b1dcfb 8afd3d08, and so on.
{"dropout(<8> 3, p=0.5, seed=0)", {"[6, 0, 6, 6, 0, 0, 0, 6]", "uint8[1, 0, 1, 1, 0, 0, 0, 1]"}},
