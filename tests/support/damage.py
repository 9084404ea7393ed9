"""Seeded damage to a file's bytes. DENSEFEED_FUZZ_ROUNDS makes the tests run for longer."""

import os

ROUNDS = int(os.environ.get("DENSEFEED_FUZZ_ROUNDS", 150))
EXTREMES = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\0\0\x80\x7f"]
WORDS = [b"nan", b"inf", b"-1e999", b"1e-320", b"0", b"-0", b"9" * 30, b"\n", b":", b"1,5", b"\xe9"]


def damage(data, rng):
    """`data` with one fault, and whether that is a plain truncation."""
    broken = bytearray(data)
    position = int(rng.integers(min(len(data), 64) if rng.random() < 0.5 else len(data)))
    kind = rng.integers(6)
    if kind == 0:
        del broken[position:]
    elif kind == 1:
        broken[position] ^= 1 << int(rng.integers(8))
    elif kind == 2:
        broken[position:position] = rng.bytes(int(rng.integers(1, 9)))
    elif kind == 3:
        del broken[position : position + int(rng.integers(1, 9))]
    elif kind == 4:
        position -= position % 4
        broken[position : position + 4] = EXTREMES[rng.integers(len(EXTREMES))]
    else:
        words = data.split(b" ")
        words[rng.integers(len(words))] = WORDS[rng.integers(len(WORDS))]
        broken = b" ".join(words)
    return bytes(broken), kind == 0
