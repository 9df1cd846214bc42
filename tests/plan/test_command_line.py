"""The one reader of command lines."""

import json

import pytest

from fleet.plan.command_line import CommandLine, Flag

ALIASES = {"-tp": "tensor-parallel-size", "-sc": "speculative-config"}


def parse(*argv):
    return CommandLine.parse(argv, ALIASES)


@pytest.mark.parametrize(
    "words",
    ["--tensor-parallel-size 4", "--tensor_parallel_size=4", "-tp 4", "-tp=4", "-tp 2 --tensor-parallel-size 4"],
)
def test_every_spelling_reads_alike(words):
    line = parse("vllm", "serve", *words.split())
    assert (line.flags, line.number("tensor-parallel-size")) == ({"tensor-parallel-size": "4"}, 4)


def test_words_and_order_are_kept():
    line = parse("run", "m", "--b", "1", "-2", "--a", "-tp=4", "--b", "", "-x")
    assert line.positional == ("run", "m")
    assert line.given == (
        Flag("b", "--b", ("1", "-2")),
        Flag("a", "--a", ()),
        Flag("tensor-parallel-size", "-tp", ("4",)),
        Flag("b", "--b", ("",)),
        Flag("-x", "-x", ()),
    )


@pytest.mark.parametrize(("word", "value"), [("32k", 32000), ("32K", 32768), (".5", 0.5), ("auto", 7), ("-1", 7)])
def test_numbers(word, value):
    assert parse("--n", word).number("n", 7) == value


@pytest.mark.parametrize(
    ("argv", "value"),
    [
        (["-sc", '{"method": "mtp"}'], {"method": "mtp"}),
        (["-sc.method=mtp", "--speculative_config.a_b.c", "1"], {"method": "mtp", "a_b": {"c": 1}}),
        (["-sc.method", "mtp", "-sc", '{"model": "m"}'], {"method": "mtp"}),
        (["-sc", "[1]"], {}),
        (["-sc", "{"], {}),
        (["-sc", "[" * 100_000], {}),
    ],
    ids=range(6),
)
def test_json(argv, value):
    assert parse(*argv).json("speculative-config") == value


def test_a_multi_connector_is_unpacked():
    one, two = {"kv_connector": "A"}, {"kv_connector": "B"}
    multi = {"kv_connector": "MultiConnector", "kv_connector_extra_config": {"connectors": [one, "junk", two]}}
    assert parse("--kv-transfer-config", json.dumps(multi)).connectors == [one, two]
    assert parse("--kv-transfer-config", json.dumps(one)).connectors == [one]
    assert parse().connectors == []
