"""Text to train tokenizers on and to try them with."""

import random

SAMPLES = [
    "",
    " ",
    "Hello world",
    "  Hello,  world!  ",
    "I'm sure they'RE here; we'd've said SO, DON'T you think? It'ſ fine.",
    "camelCase HTTPServer ǅungla snake_case 3.14159 1234567 ½ ²³ Ⅳ ٣٤٥٦",
    "def f(x):\n\tif x:\r\n        return {'a/b': [1, 22]}  # ok\n\n\n// /*\n/path\n",
    "Привет, мир! Γειά σου. שלום עולם مرحبا بالعالم नमस्ते दुनिया สวัสดีครับ",
    "日本語のテキスト、カタカナと中文123混合。한국어 \u1112\u1161\u11ab\u1100\u1161\u11a7",
    "🦙 👩‍👩‍👧‍👦 🇯🇵 👍🏽 ❤️ \U0010ffff \ufffd \ufeff",
    "caf\u00e9 cafe\u0301 a\u0323\u0307 a\u0307\u0323 \u212b \u0958 \u0301",
    "a\u00a0\u00a0b\u2003\u2003c\u3000\u2028d\u180e\u180ee\u0085\u0085f\x1c\x1c\x0b\x0c\u200b",
    "\x00\x01\x04\x7f a\x04b <0x41> ▁mark▁▁s Ġ",
    "a" + " " * 300 + "b" + "\n" * 70 + " \n \t" * 9 + "=" * 130,
]

# Unicode's versions agree on these, unlike on blocks that are still growing.
_RANGES = [(0, 0x7F), (0x80, 0x34E), (0x400, 0x52F), (0x900, 0x97F), (0x1100, 0x11FF)]
_RANGES += [(0x1E00, 0x20BF), (0x3000, 0x30FF), (0x4E00, 0x9FA5), (0x1F300, 0x1F64F)]


def fuzz(count, seed, spellings=()):
    """Random mixtures of parts of the samples, white space, odd characters and `spellings`."""
    rng = random.Random(seed)

    def part():
        match rng.randrange(8):
            case 0:
                return "".join(rng.choices("   \n\r\t", k=rng.randint(1, 4)))
            case 1:
                return chr(rng.randint(*rng.choice(_RANGES)))
            case 2 if spellings:
                return rng.choice(spellings)
            case _:
                sample = rng.choice(SAMPLES)
                start = rng.randint(0, len(sample))
                return sample[start : start + rng.randint(1, 9)]

    return ["".join(part() for _ in range(rng.randint(1, 14))) for _ in range(count)]
