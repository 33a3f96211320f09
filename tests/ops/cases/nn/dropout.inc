{"dropout(T<m, n>, p=0.3)", OAR_FLOATING, ANY_RANK},
{"dropout(T<m, n>, axis=0, mode=downscale_in_infer, generator=other)", OAR_FLOATING},
{"dropout(T<m, 2, n>, float32 0.25, int64<>, axis=[1, 2])", OAR_FLOATING},
{"dropout(T<m, n>, p=0.25, mode=downscale_in_infer, training=false)", OAR_FLOATING},
