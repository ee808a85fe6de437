"""The text of a Streaming command, cut into words."""

import re

WORD = re.compile(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""")


def split_command(text: str) -> list[str]:
    r"""Cut a command into words as Hadoop's `PipeMapRed.splitArgs` does, and not as a shell does.

    Only a space separates words, a backslash is an ordinary character, a quote always starts or
    ends a word, and an empty word is dropped.

    >>> split_command(r"sed s/,/\t/")
    ['sed', 's/,/\\t/']
    >>> split_command("awk -F',' '{ print $1 }' ''")
    ['awk', '-F', ',', '{ print $1 }']
    """
    words = ("".join(groups) for groups in WORD.findall(text))
    return [word for word in words if word]
