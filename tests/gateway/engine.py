"""A mock of vLLM's completions, cheap enough to feed thousands of streams. No model runs.

python engine.py prints its port. The prompt is a JSON object: `pause` is the seconds between tokens, and `die_after`
the number of tokens after which the connection is dropped. GET /open counts the streams that are being written.
With `hold`, a stream waits after its first token until GET /release.
"""

import asyncio
import contextlib
import json
import re

streams = set()
released = asyncio.Event()


def completion(text, **more):
    choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": None, "stop_reason": None}
    about = {"id": "cmpl-" + "0" * 32, "object": "text_completion", "created": 1, "model": "mock"}
    return json.dumps({**about, "choices": [choice], **more}).encode()


def whole(body):
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


def event(data):
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


TOKEN = event(completion(" token"))


async def stream(reader, writer, tokens, pause=0, die_after=None, hold=False):
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    for number in range(tokens):
        if number == die_after or reader.at_eof():
            raise ConnectionAbortedError
        writer.write(TOKEN)
        await writer.drain()
        if hold:
            await released.wait()
        await asyncio.sleep(pause)
    writer.write(event(b"[DONE]") + b"0\r\n\r\n")


async def serve(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            if head.startswith(b"GET /release"):
                released.set()
            if head.startswith(b"GET"):
                writer.write(whole(b'{"open": %d}' % len(streams)))
                continue
            request = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
            script = json.loads(request["prompt"])
            if request.get("stream"):
                streams.add(writer)
                try:
                    await stream(reader, writer, request["max_tokens"], **script)
                finally:
                    streams.remove(writer)
            elif "die_after" in script and request["max_tokens"] > 1:  # a prefill asks for one token, and succeeds
                return
            else:
                tokens = request["max_tokens"]
                writer.write(whole(completion(" token" * tokens, usage={"completion_tokens": tokens})))


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
