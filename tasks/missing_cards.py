"""The suits of a deck that lack a face card."""

import polars as pl
from msgspec.structs import replace

from luigi_mapreduce import (
    Chart,
    Counters,
    Dialect,
    FrameTask,
    Head,
    Number,
    Option,
    Rule,
    RunError,
    Schema,
    Table,
    Text,
    flag,
    whole_number,
)
from tasks.samples import SAMPLES

suit, rank, spelling = pl.col("suit"), pl.col("rank"), pl.col("spelling")


class Cards(Table):
    """A suit and a rank on each line."""

    dialects = (Dialect("dash, comma, colon or space", "-–—－,，:：;| \t\u3000\xa0", runs=True),)

    def lay_out(self, head: Head) -> Schema:
        """Skip any line that counts the cards."""
        try:
            schema = super().lay_out(head)
        except RunError as error:
            raise RunError(f"{error}\nMissingCards reads one card a line, as in Club-11.") from None
        total = Rule("skip", dict(schema.fields)["suit"], "(?i)^(total|count|合计|总计)$")
        return replace(schema, rules=(total,))


class MissingCards(FrameTask):
    """Lines of `suit-rank` in; the suits that lack a card out."""

    show_cards = flag("Add the missing ranks.")
    min_rank = Option(
        whole_number(1, 13), 11, "Check the ranks from this one up; 1 is the whole deck."
    )
    suits = Option(
        str,
        "",
        "The deck's suits, separated by commas, so that one with no card at all is reported.",
    )

    sample = SAMPLES / "missing-cards"
    key = ("suit",)
    counted = rank.is_not_null()
    input_format = Cards(
        suit=Text(headings=("花色",)),
        rank=Number(
            headings=("value", "number", "card", "点数", "牌面"),
            words={
                "a": 1,
                "j": 11,
                "q": 12,
                "k": 13,
                "ace": 1,
                "jack": 11,
                "queen": 12,
                "king": 13,
            },
        ),
    )

    def fault(self) -> pl.Expr:
        """A rank that no deck has."""
        return pl.when((rank != rank.floor()) | ~rank.is_between(1, 13)).then(
            pl.lit("a rank is from 1 to 13")
        )

    def mapper(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Each card that is checked, under its suit."""
        cards = rows.select(spelling=suit, rank=rank.cast(pl.Int8))
        # Every suit also goes on without a rank, or one with only low cards would never be missed.
        named = pl.LazyFrame({"spelling": self.suits.replace("，", ",").split(",")}).select(
            spelling.str.strip_chars()
        )
        suits = (
            pl.concat([cards.select(spelling), named.filter(spelling != "")])
            .unique()
            .sort(spelling)
        )
        pairs = pl.concat([cards.filter(rank >= self.min_rank), suits], how="diagonal")
        # Club, CLUB, Clubs and Ｃｌｕｂ are one suit.
        folded = spelling.str.normalize("NFKC").str.to_lowercase()
        return pairs.with_columns(
            suit=folded.str.replace(r"(club|diamond|heart|spade)s?\.?$", "$1")
        )

    def reducer(self, pairs: pl.LazyFrame) -> pl.LazyFrame:
        """The ranks that a suit lacks, if it lacks any."""
        # Of Club, CLUB and club, the first is shown.
        shown = spelling.sort_by(spelling != spelling.str.to_titlecase(), spelling).first()
        wanted = pl.int_ranges(self.min_rank, 14, dtype=pl.Int8)
        suits = pairs.unique().group_by(suit).agg(shown, rank)
        gaps = suits.select(suit=spelling, _missing=wanted.list.set_difference(rank).list.sort())
        lacking = gaps.filter(pl.col("_missing").list.len() > 0)
        return lacking.with_columns(missing="_missing") if self.show_cards else lacking

    def notes(self, counters: Counters) -> list[str]:
        """Warn of more or fewer suits than four."""
        seen = counters["Map-Reduce Framework", "Reduce input groups"]
        if seen > 4:
            return [f"{seen} suits appear, where a deck has four. One may be misspelt, or a title."]
        if seen == 4 or self.suits:
            return []
        return [
            f"Only {seen} of four suits appear. "
            "To have an absent suit reported, name all four with --suits."
        ]

    def chart(self, result: pl.LazyFrame) -> Chart:
        """A grid of the cards that are there and missing."""
        faces = {1: "A", 11: "J", 12: "Q", 13: "K"}
        grid = [
            (
                name,
                [
                    (faces.get(each, str(each)), each not in missing)
                    for each in range(self.min_rank, 14)
                ],
            )
            for name, missing in result.select(suit, "_missing")
            .sort(suit)
            .head(20)
            .collect()
            .iter_rows()
        ]
        return Chart("The suits that lack a card", grid=grid)
