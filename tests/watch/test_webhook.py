"""What is posted in each format, and what counts as delivered. The only server is a mock on loopback."""

import json
import subprocess
import time
from base64 import b64encode
from urllib.parse import parse_qs, urlsplit

import pytest

import fleet
from fleet.inventory import Alerts
from fleet.lifecycle.heal import alerts, webhook
from fleet.lifecycle.heal.webhook import Webhook
from tests.watch.support import TOKEN, mock_hook

TEXT = "fleet demo: 解码 is down"


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with mock_hook() as made:
        yield made


def openssl_sign(key, message):
    argv = ["openssl", "dgst", "-sha256", "-binary", "-hmac", key]
    return b64encode(subprocess.run(argv, input=message.encode(), capture_output=True, check=True).stdout).decode()


@pytest.mark.parametrize(
    ("format", "reply", "body"),
    [
        ("feishu", b'{"code": 0}', {"msg_type": "text", "content": {"text": TEXT}}),
        ("dingtalk", b'{"errcode": 0}', {"msgtype": "text", "text": {"content": TEXT}}),
        ("wecom", b'{"errcode": 0}', {"msgtype": "text", "text": {"content": TEXT}}),
        ("slack", b"ok", {"text": TEXT}),
    ],
)
def test_each_format_has_its_body(hook, format, reply, body):
    hook.reply = reply
    Webhook(format, hook.url).post("demo", "解码 is down")
    assert hook.posts == [(f"/send?access_token={TOKEN}", body)]


def test_the_signatures_are_those_that_openssl_makes(hook):
    _, body = Webhook("feishu", hook.url, "s3cret").request("demo", "x", 1700000000.5)
    assert (body["timestamp"], body["sign"]) == ("1700000000", openssl_sign("1700000000\ns3cret", ""))
    url, _ = Webhook("dingtalk", hook.url, "s3cret").request("demo", "x", 1700000000.5)
    sign = openssl_sign("s3cret", "1700000000500\ns3cret")
    assert parse_qs(urlsplit(url).query) == {"access_token": [TOKEN], "timestamp": ["1700000000500"], "sign": [sign]}


def test_a_long_text_is_cut_to_the_limit_and_mentions_nobody(hook):
    def body(format, text):
        return Webhook(format, hook.url).request("demo", text, 0)[1]

    assert 2040 < len(body("wecom", "错" * 9000)["text"]["content"].encode()) <= 2048
    assert len(json.dumps(body("feishu", "\x01" * 90000), ensure_ascii=False)) < 20000
    assert body("slack", "<!channel> & co")["text"] == "fleet demo: &lt;!channel&gt; &amp; co"


@pytest.mark.parametrize(
    ("format", "status", "reply", "message"),
    [
        ("feishu", 200, b'{"code": 19021, "msg": "%s"}', "it refused the message, with code 19021"),
        ("wecom", 200, b'{"errcode": 93000, "errmsg": "%s"}', "it refused the message, with errcode 93000"),
        ("dingtalk", 200, b"<html>Log in to see %s</html>", "its reply is not that of dingtalk"),
        ("slack", 404, b"no_service %s", "it answered HTTP 404"),
        ("json", 302, b"%s", "it answered HTTP 302"),
    ],
)
def test_a_refusal_is_no_delivery_and_shows_no_secret(hook, format, status, reply, message):
    hook.status, hook.reply = status, reply % TOKEN.encode()
    with pytest.raises(fleet.Failed) as caught:
        Webhook(format, hook.url).post("demo", "x")
    assert str(caught.value) == message


def test_a_silent_or_closed_server_is_given_up(hook, monkeypatch):
    with mock_hook() as closed:
        pass
    with pytest.raises(fleet.Failed, match=r"^it cannot be reached \(Connection refused\)$"):
        Webhook("json", closed.url).post("demo", "x")
    monkeypatch.setattr(webhook, "SECONDS", 0.1)
    hook.may_answer.clear()
    with pytest.raises(fleet.Failed, match=r"did not answer|TimeoutError"):
        Webhook("json", hook.url).post("demo", "x")


@pytest.mark.parametrize(
    "url", ["", TOKEN, f"ftp://127.0.0.1/{TOKEN}", f"http://[{TOKEN}", f"http://127.0.0.1/ {TOKEN}"]
)
def test_a_missing_or_malformed_url_is_refused_without_being_shown(monkeypatch, url):
    monkeypatch.setenv("HOOK", url)
    with pytest.raises(fleet.BadInput, match=r"alerts\.url_env names HOOK") as caught:
        Webhook.of(Alerts(url_env="HOOK"))
    assert TOKEN not in str(caught.value)


def test_an_alert_that_is_always_refused_holds_up_no_other_and_is_dropped():
    sent = []

    class Picky:
        def post(self, _, text):
            if text == "bad":
                raise webhook.NotTaken("it refused the message")
            sent.append(text)

    memory = {"outbox": [{"time": time.time(), "text": text, "refusals": 0} for text in ("bad", "good")]}
    announcer = alerts.Announcer("demo", memory, [], lambda _: None)
    announcer.webhook = Picky()
    for _ in range(alerts.MAX_REFUSALS):
        assert memory["outbox"]
        announcer.deliver()
        assert sent == ["good"]
    assert memory["outbox"] == []
