"""Card files as people type them."""

import pytest
from reading_kit import read, refusal, succeeds

from tasks import MissingCards


@pytest.mark.parametrize("separator", ["-", "--", " - ", ",", ", ", ":", " ", "\t", "，", "－"])
def test_any_separator(separator):
    found = read(MissingCards.input_format, f"Club{separator}11\r\nHeart{separator}k\r\n")
    assert found[:2] == ([("Club", 11), ("Heart", 13)], {})


def test_a_card_without_its_separator_is_never_taken_for_a_note():
    assert list(read(MissingCards.input_format, "suit,rank\nClub,11\nHeartK\n").rejected) == [3]


def test_a_suit_is_one_however_it_is_spelt():
    text = "Club - J\nCLUB - q\nclubs - K\nHeart - A\nＨｅａｒｔ - K\n"
    text += "Spade - J\nSpade - Q\nDiamond - 2\n"
    assert (
        succeeds(MissingCards, text, show_cards=True)
        == "Diamond\t11,12,13\nHeart\t11,12\nSpade\t13\n"
    )


@pytest.mark.parametrize(
    "line", ["Club-1,Club-2,Club-3,Heart-11\n", "C1 C2 C3 H11\n", "Club-1 Heart-2\n"]
)
def test_a_deck_on_each_line_is_told_what_is_read(line):
    said = refusal(MissingCards.input_format, line * 2)
    assert "one card a line" in said and "--max-bad-records" not in said


def test_a_total_is_no_suit():
    assert read(MissingCards.input_format, "Club,11\nTotal,1\n")[:2] == ([("Club", 11)], {})


def test_a_fifth_suit_is_pointed_out(capsys):
    succeeds(MissingCards, "Club-1\nHeart-1\nSpade-1\nDiamond-1\nDaimond-2\n")
    assert "5 suits appear" in capsys.readouterr().out
