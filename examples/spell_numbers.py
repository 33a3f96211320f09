"""Translates numbers into words with a sequence-to-sequence model: 4096 is "four thousand ...".

A bidirectional LSTM reads the digits, and a transformer layer writes the words. Each batch is only
as long as its longest sample. Generation takes one step for each word, and keeps the keys and
values of the earlier words in the executor's state, as a KV cache.
"""

import argparse
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

import oarlock as ol

SMALL = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
SMALL += ["eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen"]
SMALL += ["eighteen", "nineteen"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
UNITS = {10**6: "million", 1000: "thousand", 100: "hundred"}
WORDS = ["<pad>", "<start>", "<end>", *SMALL, *TENS, *UNITS.values()]
PAD, START, END = range(3)
MAX_DIGITS, MAX_WORDS, WIDTH, HEADS, STEPS = 9, 16, 64, 4, 3000

Attend = Callable[[ol.Value, ol.Value, ol.Value], ol.Value]


def spell(number: int) -> list[str]:
    """Return the right answer."""
    if number < 20:
        return [SMALL[number]]
    unit = next((unit for unit in UNITS if number >= unit), 10)
    count, rest = divmod(number, unit)
    head = [*spell(count), UNITS[unit]] if unit in UNITS else [TENS[count - 2]]
    return head + spell(rest) if rest else head


def digit_tokens(number: int) -> list[int]:
    return [1 + int(digit) for digit in str(number)]  # 0 is the padding.


def padded(rows: Sequence[list[int]]) -> NDArray[np.int64]:
    longest = max(map(len, rows))
    return np.array([row + [PAD] * (longest - len(row)) for row in rows])


def draw_numbers(rng: np.random.Generator, count: int) -> list[int]:
    """Draw numbers of every length. Zeros are the hard part, so there are more of them."""
    digits = rng.integers(10, size=(count, MAX_DIGITS)) * (rng.random((count, MAX_DIGITS)) > 0.2)
    numbers = digits @ 10 ** np.arange(MAX_DIGITS) % 10 ** rng.integers(1, MAX_DIGITS + 1, count)
    return list(map(int, numbers))


def batch_of(numbers: list[int]) -> dict[str, NDArray[np.int64]]:
    words = [[START, *map(WORDS.index, spell(number)), END] for number in numbers]
    return {"digits": padded([digit_tokens(n) for n in numbers]), "words": padded(words)}


class Decoder:
    """One transformer layer. Training and generation call it with the same weights."""

    def __init__(self, program: ol.Program, dtype: str) -> None:
        self.words = program.parameter("word_table", shape=[len(WORDS), WIDTH], dtype=dtype)
        self.places = program.parameter("place_table", shape=[MAX_WORDS, WIDTH], dtype=dtype)
        self.reuse = False

    def linear(self, x: ol.Value, units: int, name: str) -> ol.Value:
        return ol.linear(x, units=units, name=name, reuse=self.reuse)

    def heads(self, x: ol.Value, name: str) -> ol.Value:
        """Project [batch, time, WIDTH] to [batch, HEADS, time, features]."""
        shape = [x.shape[0], x.shape[1], HEADS, WIDTH // HEADS]
        x = ol.linear(x, units=WIDTH, bias=False, name=name, reuse=self.reuse)
        return ol.transpose(ol.reshape(x, shape), [0, 2, 1, 3])

    def attention(self, x: ol.Value, seen: ol.Value, attend: Attend, name: str) -> ol.Value:
        query = self.heads(x, f"{name}.query")
        y = attend(query, self.heads(seen, f"{name}.key"), self.heads(seen, f"{name}.value"))
        y = self.linear(ol.reshape(ol.transpose(y, [0, 2, 1, 3]), x.shape), WIDTH, f"{name}.out")
        return ol.layer_norm(x + y, name=f"{name}.norm", reuse=self.reuse)

    def __call__(
        self, words: ol.Value, start: ol.Value | int, memory: ol.Value, own: Attend, cross: Attend
    ) -> ol.Value:
        """Return the scores of the word after each of `words`, which begin at place `start`."""
        x = self.words[words] + ol.dynamic_slice(self.places, start, words.shape[1])
        x = self.attention(x, x, own, "own")
        x = self.attention(x, memory, cross, "cross")
        x = x + self.linear(ol.gelu(self.linear(x, 2 * WIDTH, "up")), WIDTH, "down")
        scores = self.linear(x, len(WORDS), "head")
        self.reuse = True
        return scores


def add_generation(program: ol.Program, decoder: Decoder, dtype: str) -> None:
    """Add the step that reads one word, writes its key and value, and gives `next_word`."""
    word, place = program.input("word", [1, 1], "int64"), program.input("place", [], "int64")
    memory = program.input("encoded", [1, "encoded_digits", WIDTH], dtype)

    def cached(new: ol.Value, name: str) -> ol.Value:
        shape = [1, HEADS, MAX_WORDS, WIDTH // HEADS]
        cache = program.parameter(name, shape=shape, dtype=dtype, init=0, trainable=False)
        written = ol.dynamic_update_slice(cache, new, place, axis=2)
        ol.update(cache, written, name=f"write_{name}")  # In place: it costs one row.
        return written

    def own(query: ol.Value, key: ol.Value, value: ol.Value) -> ol.Value:
        keys, values = cached(key, "keys"), cached(value, "values")
        return ol.scaled_dot_product_attention(query, keys, values, ol.arange(MAX_WORDS) <= place)

    scores = decoder(word, place, memory, own, ol.scaled_dot_product_attention)
    ol.argmax(scores, axis=-1, name="next_word")


def build(dtype: str = "float32") -> ol.Program:
    program = ol.Program("spell_numbers")
    digits = program.input("digits", ["batch", "digit_count"], "int64")
    words = program.input("words", ["batch", "word_count"], "int64")

    is_digit = ol.not_equal(digits, PAD)
    x = program.parameter("digit_table", shape=[11, WIDTH], dtype=dtype)[digits]
    lengths = ol.sum(ol.cast(is_digit, "int64"), axis=1)
    memory, _, _ = ol.lstm(
        x, WIDTH // 2, lengths=lengths, batch_first=True, bidirectional=True, name="encoder"
    )

    decoder = Decoder(program, dtype)
    scores = decoder(
        words[:, :-1],
        0,
        memory,
        own=lambda q, k, v: ol.scaled_dot_product_attention(q, k, v, is_causal=True),
        cross=lambda q, k, v: ol.scaled_dot_product_attention(q, k, v, is_digit[:, None, None]),
    )
    scores, targets = ol.reshape(scores, [-1, len(WORDS)]), ol.reshape(words[:, 1:], [-1])
    loss = ol.cross_entropy(scores, targets, ignore_index=PAD, name="loss")
    ol.Adam(5e-3, schedule=ol.Schedule("cosine", steps=STEPS)).minimize(loss, name="train")
    add_generation(program, decoder, dtype)
    return program


def train(steps: int = STEPS) -> ol.Executor:
    executor, rng = ol.Executor(build()), np.random.default_rng(0)
    for _ in range(steps):
        executor.step(batch_of(draw_numbers(rng, 32)), updates=["train"])
    return executor


def generate(executor: ol.Executor, number: int) -> list[str]:
    """Decode greedily. Rows that an earlier number left in the cache are masked, so they stay."""
    (encoded,) = executor.infer({"digits": [digit_tokens(number)]}, ["encoder"])
    word, words = np.array([[START]]), []
    for place in range(MAX_WORDS):
        feeds = {"word": word, "place": np.array(place), "encoded": encoded}
        (word,) = executor.step(feeds, ["next_word"], updates=["write_keys", "write_values"])
        if word.item() == END:
            break
        words.append(WORDS[word.item()])
    return words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", type=int, nargs="*", default=[7, 4096, 310_000_512])
    numbers = parser.parse_args().numbers
    if not all(0 <= number < 10**MAX_DIGITS for number in numbers):
        parser.error(f"a number must be from 0 to {10**MAX_DIGITS - 1:,}")
    executor = train()
    tests = draw_numbers(np.random.default_rng(1), 1000)
    right = sum(generate(executor, number) == spell(number) for number in tests)
    print(f"{right} of {len(tests)} numbers are spelt right")
    for number in numbers:
        print(number, *generate(executor, number))


if __name__ == "__main__":
    main()
