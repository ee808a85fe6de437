"""What `luigi --module tasks` finds: the four classic jobs, and all that the library exports."""

from luigi_mapreduce import *  # noqa: F403
from tasks.average_score import AverageScore as AverageScore
from tasks.missing_cards import MissingCards as MissingCards
from tasks.same_score import SameScore as SameScore
from tasks.word_count import WordCount as WordCount

# These jobs hold no state but what their source gives, so a hash of that stands for their code.
FINGERPRINT = "source"
