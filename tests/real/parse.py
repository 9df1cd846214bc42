"""Runs in an engine's own Python: parse.py ENGINE < command lines. Prints each one's error, or null.

With a second argument, `names`, it prints the names of each flag instead.
"""

import argparse
import contextlib
import io
import json
import sys


def vllm_parser():
    from vllm.entrypoints.openai.cli_args import make_arg_parser, validate_parsed_serve_args
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = make_arg_parser(FlexibleArgumentParser())
    return parser, lambda words: validate_parsed_serve_args(parser.parse_args(words))


def sglang_parser():
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    return parser, parser.parse_args


def error_of(parse, words):
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            parse(words)
    except SystemExit:
        return said.getvalue().rpartition("error: ")[2].strip()
    except (TypeError, ValueError) as error:
        return str(error)
    return None


if __name__ == "__main__":
    parser, parse = {"vllm": vllm_parser, "sglang": sglang_parser}[sys.argv[1]]()
    if sys.argv[2:] == ["names"]:
        print("\n" + json.dumps([action.option_strings for action in parser._actions]))
    else:
        print("\n" + json.dumps([error_of(parse, words) for words in json.load(sys.stdin)]))
