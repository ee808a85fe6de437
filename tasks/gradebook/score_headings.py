"""What a heading in a score file stands for."""

import re
from functools import lru_cache

from luigi_mapreduce import fold
from tasks.gradebook import score_words as words

KINDS = {
    fold(word): kind
    for kind, group in {
        "other": words.NOT_SCORES,
        "sum": words.SUMS,
        "subject": words.SUBJECTS,
        "id": words.ID + words.STUDENT_ID,
        "grade": words.SCORE_OR_NOT,
        "score": words.SCORE,
        "course": words.COURSE,
        "first name": words.FIRST_NAME,
        "last name": words.LAST_NAME,
        "name": words.NAME,
    }.items()
    for word in group
}
RANK = re.compile("(rank(ing)?|排名|名次|[班级校][名次排])$")
NAMING = ("name", "first name", "last name", "id")


@lru_cache(maxsize=4096)
def kind_of(heading: str) -> str | None:
    """Also in forms such as `Math score`, `语文(150分)` and `语文排名`."""
    text = _plain(heading)
    if text in KINDS:
        return KINDS[text]
    if (kind := KINDS.get(stem_of(heading))) in ("subject", "sum"):
        return kind
    return "other" if RANK.search(text) else None


def stem_of(heading: str) -> str:
    """The subject in `Math score` or `理综(300分)`."""
    return re.sub("(score|marks?|grade|成绩|分数|得分)$", "", _plain(heading))


def _plain(heading: str) -> str:
    return re.sub(r"[()]", "", re.sub(r"\((满分|outof|/)?\d*[分%]?\)$", "", fold(heading)))


def one_heading(upper: str, lower: str) -> str:
    """One heading from two rows. `Math` over `Score` is Math, and so is `Score` over `Math`; `Rank` over it is not."""
    above, below = kind_of(upper), kind_of(lower)
    if below in (*NAMING, "course", "sum", "other"):
        return lower
    if above in ("subject", "sum") and below == "score":
        return upper
    if above == "subject" != below:
        return f"{upper} {lower}"
    return f"{lower} {upper}" if RANK.search(fold(upper)) else lower
