"""A fork of the stand-in for vLLM. Each answer names the code and the flag that made it, on both sides.

The test commits it as `fork/__main__.py`, beside an `__init__.py` that sets VERSION and FLAW.
"""

import json
import sys
import time

from fleet_standins import life, vllm, web
from fleet_standins.flags import Flags
from fork import FLAW, VERSION

flags = Flags(sys.argv[1:])
plain_answer, plain_ready = vllm._Api.answer, life.ready
pairs = set()


def answer(api, request):
    if request.method != "POST":
        return plain_answer(api, request)
    if FLAW == "answers 500":
        return web.error(500, "this fork is healthy, but cannot generate")
    reply = plain_answer(api, request)
    handed = request.body.get("kv_transfer_params") or {}
    if reply.status != 200:
        return reply
    if handed.get("do_remote_decode"):
        document = json.loads(reply.body)
        document["kv_transfer_params"]["prefilled_by"] = VERSION
        return web.document(document)
    pair = f"{handed.get('prefilled_by', 'nobody')}>{VERSION}"
    if pair not in pairs:  # the log also has the pairs that fleet's own requests make
        pairs.add(pair)
        life.say(f"fork: paired {pair}")
    fingerprint = f"{pair} seqs={flags.text('max-num-seqs')} port={flags.text('port')}"
    return reply._replace(
        body=reply.body.replace(b'{"id":', b'{"system_fingerprint": "%s", "id":' % fingerprint.encode())
    )


def ready():
    life.say(f"fork: loaded at {time.time()}")
    plain_ready()


if FLAW == "dies loading":
    life.load = lambda *_: life.fail("KeyError: 'model.embed_tokens.weight'")
vllm._Api.answer, life.ready = answer, ready
vllm.serve(flags)
