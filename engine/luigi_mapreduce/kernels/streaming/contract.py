"""How a job's Hadoop properties have its lines cut into keys, sorted, partitioned and written."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from luigi_mapreduce.errors import RunError
from luigi_mapreduce.kernels.streaming.key_fields import KeyPart, parse_options

REDUCERS = "mapreduce.job.reduces"
MAPPERS = "mapreduce.job.maps"
LEAST_SPLIT = "mapreduce.input.fileinputformat.split.minsize"
KEY_FIELDS = "stream.num.map.output.key.fields"
PARTITION_FIELDS = "num.key.fields.for.partition"
PARTITIONER = "mapreduce.job.partitioner.class"
PARTITIONER_OPTIONS = "mapreduce.partition.keypartitioner.options"
COMPARATOR = "mapreduce.job.output.key.comparator.class"
COMPARATOR_OPTIONS = "mapreduce.partition.keycomparator.options"
FIELD_SEPARATOR = "mapreduce.map.output.key.field.separator"
OUTPUT_SEPARATOR = "mapreduce.output.textoutputformat.separator"
COMPRESS = "mapreduce.output.fileoutputformat.compress"
OLD_NAMES = {
    "mapred.output.compress": COMPRESS,
    "mapred.reduce.tasks": REDUCERS,
    "mapred.map.tasks": MAPPERS,
    "mapred.min.split.size": LEAST_SPLIT,
    "mapred.partitioner.class": PARTITIONER,
    "mapred.text.key.partitioner.options": PARTITIONER_OPTIONS,
    "mapred.output.key.comparator.class": COMPARATOR,
    "mapred.text.key.comparator.options": COMPARATOR_OPTIONS,
    "map.output.key.field.separator": FIELD_SEPARATOR,
    "mapred.textoutputformat.separator": OUTPUT_SEPARATOR,
}
# With these properties Hadoop changes a job's records. One that Contract does not read is refused.
CHANGES_RECORDS = re.compile(
    r"stream\.(?!jobconf\.truncate|joindelay|tmpdir|numinputspecs|map\.input\.field\.separator).*"
    r"|mapred(uce)?\..*(\.class|\.comparator|\.groupfn)"
    r"|mapred(uce)?\.(job\.)?(cache|skip|map\.skip|reduce\.skip|fieldsel)\..*"
    r"|mapred(uce)?\.(child|map|reduce)(\.child)?\.env(\..*)?"
    r"|.*(textinputformat\.record\.delimiter|linerecordreader\..*|\.linespermap)"
    r"|tmpfiles|tmparchives"
)


def _whole_number(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise ValueError(f"give a whole number from {least} up")
        return int(text)

    return read


def _bytewise(text: str) -> str:
    return text.encode().decode("latin-1")


def _separator(text: str) -> str:
    if not text:
        raise ValueError("give a separator")
    return _bytewise(text)


def _one_of(*known: str) -> Callable[[str], str]:
    """Return a reader of one of these names. A Java class is known by its last name."""

    def read(text: str) -> str:
        if (name := text.strip().rpartition(".")[2]) not in known:
            raise ValueError(f"only {' or '.join(known)} can be used here")
        return name

    return read


READERS: dict[str, Callable[[str], Any]] = {
    REDUCERS: _whole_number(0),
    MAPPERS: _whole_number(0),
    LEAST_SPLIT: _whole_number(0),
    KEY_FIELDS: _whole_number(1),
    PARTITION_FIELDS: _whole_number(1),
    PARTITIONER: _one_of("KeyFieldBasedPartitioner", "HashPartitioner"),
    PARTITIONER_OPTIONS: parse_options,
    COMPARATOR: _one_of("KeyFieldBasedComparator"),
    COMPARATOR_OPTIONS: parse_options,
    FIELD_SEPARATOR: _separator,
    OUTPUT_SEPARATOR: _bytewise,
    "stream.map.output.field.separator": _separator,
    "stream.reduce.input.field.separator": _bytewise,
    "stream.reduce.output.field.separator": _separator,
    "stream.num.reduce.output.key.fields": _whole_number(1),
    "stream.non.zero.exit.is.failure": lambda text: (
        _one_of("true", "false")(text.lower()) == "true"
    ),
    "stream.map.input.ignoreKey": _one_of("true"),
}


@dataclass(frozen=True)
class Cut:
    """A printed line's key is its first `fields` fields, and its value is the rest."""

    separator: str = "\t"
    fields: int = 1


@dataclass(frozen=True)
class Contract:
    """Separators are text in which each character stands for one byte."""

    reducers: int | None
    mappers: int | None
    least_split: int
    map_output: Cut
    reduce_output: Cut
    reduce_input_separator: str
    output_separator: str
    field_separator: str
    """Between the fields of a key, for the comparator and the partitioner."""
    comparator: tuple[KeyPart, ...]
    partitioner: tuple[KeyPart, ...] | None
    highest_exit_code: int

    @classmethod
    def of(cls, properties: Mapping[str, str]) -> "Contract":
        """Read the properties, and refuse one that would change the result and is not honoured."""
        given = {OLD_NAMES.get(name, name): _read(name, text) for name, text in properties.items()}
        # Hadoop takes the partitioner's class as a flag, so here its options imply it.
        partitioner = given.get(PARTITIONER_OPTIONS, () if PARTITIONER in given else None)
        if PARTITION_FIELDS in given:
            partitioner = (KeyPart(end_field=given[PARTITION_FIELDS]),)
        return cls(
            reducers=given.get(REDUCERS),
            mappers=given.get(MAPPERS),
            least_split=given.get(LEAST_SPLIT, 0),
            map_output=Cut(
                given.get("stream.map.output.field.separator", "\t"), given.get(KEY_FIELDS, 1)
            ),
            reduce_output=Cut(
                given.get("stream.reduce.output.field.separator", "\t"),
                given.get("stream.num.reduce.output.key.fields", 1),
            ),
            reduce_input_separator=given.get("stream.reduce.input.field.separator", "\t"),
            output_separator=given.get(OUTPUT_SEPARATOR, "\t"),
            field_separator=given.get(FIELD_SEPARATOR, "\t"),
            comparator=given.get(COMPARATOR_OPTIONS, ()) if COMPARATOR in given else (),
            partitioner=None if given.get(PARTITIONER) == "HashPartitioner" else partitioner,
            highest_exit_code=0 if given.get("stream.non.zero.exit.is.failure", True) else 255,
        )


def with_new_names(properties: Mapping[str, str]) -> dict[str, str]:
    """Return the properties, each under its current name."""
    return {OLD_NAMES.get(name, name): value for name, value in properties.items()}


def for_cluster(properties: Mapping[str, str]) -> dict[str, str]:
    """Return those that the kernel leaves to Hadoop, such as the queue and the memory."""
    return {
        name: value
        for name, value in properties.items()
        if OLD_NAMES.get(name, name) not in READERS
    }


def as_variables(properties: Mapping[str, str]) -> dict[str, str]:
    """Return the properties as a program's variables, under their old names too."""
    named = with_new_names(properties)
    named |= {old: named[new] for old, new in OLD_NAMES.items() if new in named}
    return {re.sub("[^0-9A-Za-z]", "_", name): value for name, value in named.items()}


def _read(name: str, text: str) -> Any:
    if reader := READERS.get(OLD_NAMES.get(name, name)):
        try:
            return reader(text)
        except ValueError as error:
            raise RunError(f"The property {name}={text} cannot be honoured: {error}.") from None
    if CHANGES_RECORDS.fullmatch(name):
        raise RunError(
            f"The property {name} would change the result, and cannot be honoured here: "
            f"{_advice(name)}."
        )
    return text


def _advice(name: str) -> str:
    if ".env" in name:
        return "use --cmdenv"
    if re.search("cache|^tmp", name):
        return "use --archives" if "archives" in name else "use --files"
    return "leave it out"
