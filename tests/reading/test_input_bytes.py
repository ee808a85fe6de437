"""Paths, encodings, compression and limits."""

import bz2
import gzip
import io
import lzma
import re
from pathlib import Path

import pytest
from harness import build, result, write
from reading_kit import fails, read, read_at, refusal, succeeds
from xopen import xopen

from luigi_mapreduce.budget import MB
from luigi_mapreduce.formats.text import records
from tasks import AverageScore, Lines, RunError, Table, WordCount, run_job


def zstd(data):
    packed = io.BytesIO()
    with xopen(packed, "wb", format="zst", threads=0) as file:
        file.write(data)
    return packed.getvalue()


PACKERS = [gzip.compress, bz2.compress, lzma.compress, zstd]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("张三 80\r\n李四 60\r\n", "gb18030"),
        ("上官\t80\r\n上官\t60\r\n", "utf-16"),
        ("amy 80\nbob 60\n", "utf-16-be"),
        ("José Peña,80\r\nZoë Müller,60\r\nFrançois,70\r\n", "cp1252"),
        ("张三 80\n", "utf-8-sig"),
        ("João,77\nAmy,60\n", "cp1252"),
        ("Héloïse,98\nAmy,64\n", "cp1252"),
        ("Åsa,20\n", "cp1252"),
        ("It’s fine\n", "cp1252"),
        ("姓名,成绩\n" + "amy,缺考\n" * 30, "gbk"),
        ("山田さくら,80\n佐藤はると,70\n鈴木ゆい,60\n", "cp932"),
        ("김민수 80\n이영희 70\n박철수 60\n최지우 50\n", "cp949"),
        ("Иван Петров 80\nАнна Орлова 70\nОлег Ким 60\n", "cp1251"),
        ("陳大文,80\n李小龍,70\n張學友,60\n劉德華,50\n黃志偉,40\n林淑芬,30\n", "big5"),
        ("姓名,语文\n张甲,80\n姚皓博,90\n", "gbk"),
        ("“It’s late,” she said—and left.\n" * 5, "gbk"),
    ],
)
def test_encodings_are_told_apart(text, encoding):
    assert read(Lines(), text.encode(encoding)).rows == text.splitlines()


@pytest.mark.parametrize("above", [0, MB // 3])
def test_a_damaged_line_of_utf8_is_a_bad_record_and_garbles_no_other(above):
    data = b"x\xff\n" + b"ok\n" * above + "café\n".encode() + b"caf\xc3\r\n" + "né\nnée\n".encode()
    found = read_at(MB, Lines(), data)
    assert (found.rows[above:], list(found.rejected)) == (["café", "né", "née"], [1, above + 3])


def test_damage_within_quotes_takes_its_record_and_keeps_later_line_numbers():
    data = 'user,note\n张三,"a\n'.encode() + b'\xff\nb"\n' + "李四,x\nbad\n".encode()
    found = read(Table(), data)
    assert (found.rows, list(found.rejected)) == ([("李四", "x")], [2, 6])


def test_a_file_in_two_encodings_is_not_garbled():
    found = read(Lines(), "张三 80\n李四 70\n".encode() + "王五 60\n赵六 50\n".encode("gbk") * 3)
    assert (found.rows, list(found.rejected)) == (["张三 80", "李四 70"], [3, 4, 5, 6, 7, 8])


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Benoît", "cp1252"), ("陳大文", "big5"), ("김민수", "cp949"), ("缺考", "gbk")],
)
def test_too_little_text_to_tell_its_encoding_stops_the_run(name, encoding, capsys):
    said = fails(WordCount, f"Amy\n{name}\n".encode(encoding), capsys)
    assert "a.txt:2: too little" in said
    offered = re.search(rf"--encoding (\S+) +'{name}'", said)[1]
    assert succeeds(WordCount, f"{name}\n".encode(encoding), encoding=offered) == f"{name}\t1\n"


def test_another_encoding_is_read_by_name():
    assert read(Lines(), "Иван\n".encode("koi8-r"), encoding="koi8-r").rows == ["Иван"]


def test_a_file_may_show_its_encoding_only_far_down():
    text = "abcdefg\n" * (MB // 7) + "张三 李四\n"
    assert succeeds(WordCount, text.encode("gbk")) == f"abcdefg\t{MB // 7}\n张三\t1\n李四\t1\n"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("张三\r\n李四\r".encode() + b"a \xff\n", "a.txt:3: the bytes ff are not UTF-8"),
        ("张三\n李四".encode()[:-1], "a.txt:2: the bytes e5 9b are not UTF-8"),
        ("张三\n李四\n".encode("gbk") * 100 + b"\xd5,1\n", "a.txt:201: the bytes d5 are not GBK"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)) * 4, "binary"),
        (b"abc\n" * 5000 + b"\0\0\0", "a.txt:5001: a zero byte"),
        (b"name,note\namy\0,late\nbob,x\n", "a.txt:2: a zero byte"),
        (b"PK\x03\x04abc", "zip archive"),
    ],
    ids=["stray byte", "cut letter", "cut GBK letter", "image", "zeroed end", "one zero", "zip"],
)
def test_what_is_not_text_is_refused_with_its_line(data, words, capsys):
    assert words in fails(WordCount, data, capsys)


@pytest.mark.parametrize("pack", PACKERS)
def test_every_member_of_an_archive_is_read(pack):
    assert read(Lines(), pack(b"a\nb") + pack(b"") + pack("张\n".encode())).rows == ["a", "b张"]


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize("cut", [1, 9, 40])
def test_a_truncated_archive_is_refused(pack, cut):
    member = pack(b"".join(b"%d\n" % number for number in range(100)))
    assert "truncated" in refusal(Lines(), member[:-cut])
    assert "truncated" in refusal(Lines(), member + member[:-cut])


def test_a_long_record_is_read_and_a_longer_one_refused(monkeypatch):
    monkeypatch.setattr(records, "LONGEST_RECORD", 2 * MB)
    job, words = WordCount(split_size=100), MB // 4 - 1
    assert run_job(job, ["a", "abcdefg " * words]).text == f"a\t1\nabcdefg\t{words}\n"
    with pytest.raises(
        RunError, match=r"input\.txt:2: this record is longer than the limit of 2 MB"
    ):
        run_job(job, ["a", "b" * 5 * MB])


def test_text_that_starts_as_zlib_does():
    assert succeeds(WordCount, "x^ a\nx^\n", split_size=1) == "a\t1\nx^\t2\n"


def test_chinese_is_cut_into_words():
    assert succeeds(WordCount, "我们喜欢北京，我们。", words=True) == "北京\t1\n喜欢\t1\n我们\t2\n"


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("in", "a b c"),
        ("in/**/*.txt", "a b"),
        ("in/my files [2]/成绩 1.txt", "b"),
        ("in/_logs/d.txt", "d"),
    ],
)
def test_paths(path, words):
    write("in/a.txt", "a")
    write("in/my files [2]/成绩 1.txt", "b")
    write("in/c.gz", gzip.compress(b"c"))
    for hidden in ("in/_logs/d.txt", "in/.e.txt", "in/~$f.txt"):
        write(hidden, "d")
    assert build(WordCount(input_path=path, output_path="out"))
    assert result().split()[::2] == words.split()


def test_each_file_is_read_in_its_own_way(capsys):
    write("in/a.csv", "Name,Score\n张三,80\n")
    write("in/b.csv", "成绩；姓名\r\n60；张三\r\n".encode("gbk"))
    assert build(AverageScore(input_path="in", output_path="out", split_size=9))
    assert result() == "张三\t70\n"
    assert (
        "GBK/GB18030; separated by full-width semicolon; name = 姓名; score = 成绩"
        in capsys.readouterr().out
    )


@pytest.mark.parametrize("split_size", [7, 1000])
def test_the_allowance_for_bad_records_is_for_the_whole_job(split_size, capsys):
    text = "amy 70\r\nbob 9o\r\nbob 90\r\namy\t7o\r\n"
    said = fails(AverageScore, text, capsys, max_bad_records=1, split_size=split_size)
    assert "a.txt:2" in said and "a.txt:4" in said
    assert not Path("out/result.tsv").exists()
    assert (
        succeeds(AverageScore, text, max_bad_records=2, split_size=split_size)
        == "amy\t70\nbob\t90\n"
    )
    assert Path("out/rejected.tsv").read_text().splitlines() == [
        "a.txt\t2\tthe score '9o' is not a number\tbob 9o",
        "a.txt\t4\tthe score '7o' is not a number\tamy\\t7o",
    ]
