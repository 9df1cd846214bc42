"""Runs in the real vLLM's environment. Asks through OpenAI's own client, with no retries, and prints what came."""

import json
import sys

import openai

url, key, requests = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
client = openai.OpenAI(
    base_url=f"{url}/v1", api_key=key, max_retries=0, http_client=openai.DefaultHttpxClient(trust_env=False)
)
results = []
for request in requests:
    stream, tokens, error = request.pop("stream"), 0, None
    try:
        reply = client.completions.create(model="mock", prompt=json.dumps(request), max_tokens=5, stream=stream)
        for part in reply if stream else [reply]:
            tokens += part.choices[0].text.count("token")
    except openai.APIError as raised:
        error = getattr(raised, "status_code", type(raised).__name__)
    results.append([tokens, error])
print(json.dumps(results))
