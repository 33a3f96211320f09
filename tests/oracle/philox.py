"""Oarlock's random stream, written from its definition with nothing but NumPy."""

import math
import zlib

import numpy as np

LOW = np.uint64(0xFFFFFFFF)
HALF = np.uint64(32)


def philox(key, counter):
    """Philox4x32-10 of two key words and four counter words, each a number or an array."""
    k0, k1 = map(np.uint64, key)
    c0, c1, c2, c3 = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    for _ in range(10):
        p0, p1 = np.uint64(0xD2511F53) * c0, np.uint64(0xCD9E8D57) * c2
        c0, c1, c2, c3 = (p1 >> HALF) ^ c1 ^ k0, p1 & LOW, (p0 >> HALF) ^ c3 ^ k1, p0 & LOW
        k0, k1 = (k0 + np.uint64(0x9E3779B9)) & LOW, (k1 + np.uint64(0xBB67AE85)) & LOW
    return np.stack([c0, c1, c2, c3], axis=-1).astype(np.uint32)


def draw(name, seed=0, offset=0):
    """Return the key and counter words of the op with this name, at a generator's offset."""
    name_hash = zlib.crc32(name.encode())
    return philox((seed % 2**32, seed >> 32), (offset % 2**32, offset >> 32, name_hash, 0))


def words(drawn, shape, start=0):
    """Return a random uint32 for each element, from element `start`, a multiple of 4."""
    count = math.prod(shape)
    index = np.uint64(start // 4) + np.arange((count + 3) // 4, dtype=np.uint64)
    blocks = philox(drawn[:2], (index & LOW, index >> HALF, drawn[2], drawn[3]))
    return blocks.ravel()[:count].reshape(shape)


def uniform(drawn, shape, start=0):
    return (words(drawn, shape, start) >> 8) * 2.0**-24


def kept(drawn, shape, p):
    """Dropout's mask."""
    return uniform(drawn, shape) >= np.float32(p)
