"""Each job as a plain sequential program, which shares no code with the product."""

import math
import re
from decimal import Decimal
from fractions import Fraction

from sequential import map_reduce


def tsv(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def grouped(pairs):
    return map_reduce(pairs, lambda pair: [pair], lambda key, values: [(key, list(values))])


def average_score(rows, decimals=None):
    def average(scores):
        exact = sum(map(Fraction, scores)) / len(scores)
        if decimals is None:
            return math.trunc(exact)
        units = math.floor(abs(exact) * 10**decimals + Fraction(1, 2))
        return f"{Decimal(units if exact > 0 else -units).scaleb(-decimals):f}"

    return tsv((name, average(scores)) for name, scores in grouped(rows))


def same_score(rows, min_count=2):
    ties = grouped(((course, Decimal(score)), name) for course, name, score in rows)
    return tsv(
        (course, f"{score.normalize() + 0:f}", len(names), ",".join(sorted(names)))
        for (course, score), names in ties
        if len(names) >= min_count
    )


def missing_cards(cards, min_rank=11):
    gaps = (
        (suit, [rank for rank in range(min_rank, 14) if rank not in ranks])
        for suit, ranks in grouped(cards)
    )
    return tsv((suit, ",".join(map(str, missing))) for suit, missing in gaps if missing)


def word_count(text):
    words = re.findall("[^ \t\n\r\f]+", text)
    return tsv(map_reduce(words, lambda word: [(word, 1)], lambda word, ones: [(word, sum(ones))]))
