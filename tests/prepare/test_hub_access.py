"""A token goes only to the endpoint that it is meant for."""

import pytest

from fleet.prepare.weights.hub_access import Login, choose_access

A, B = "https://a.example", "https://b.example"


@pytest.mark.parametrize(
    ("stated", "logins", "mirror", "token"),
    [
        ([], {}, "", None),
        ([], {"controller": Login(saved="c")}, "", "c"),
        ([], {"controller": Login(A, exported="c")}, A, "c"),
        ([], {"controller": Login(f"{A}/", saved="c"), "host": Login(saved="h")}, A, "c"),
        ([], {"controller": Login(saved="c"), "host": Login(saved="h")}, "", "h"),
        ([], {"controller": Login(exported="c"), "host": Login(saved="h")}, "", "c"),
        ([], {"host": Login(saved="h"), "engine": Login(saved="h")}, "", None),
        ([], {"controller": Login(A), "engine": Login(exported="e")}, A, ""),
        ([], {"controller": Login(A)}, A, ""),
        ([], {"controller": Login(exported="c"), "engine": Login(A)}, A, ""),
        ([], {"controller": Login(A, exported="c"), "host": Login(B)}, B, ""),
        (["HF_ENDPOINT"], {"controller": Login(exported="c"), "engine": Login(A)}, A, "c"),
        (["HF_ENDPOINT"], {"controller": Login(B, exported="c"), "engine": Login(A)}, A, ""),
        (["HF_ENDPOINT"], {"controller": Login(saved="c"), "engine": Login(A, saved="e")}, A, ""),
        (["HF_ENDPOINT"], {"host": Login(A, saved="h"), "engine": Login(A, saved="h")}, A, "h"),
        (["HF_ENDPOINT"], {"controller": Login(saved="c"), "engine": Login("https://huggingface.co/")}, "", "c"),
        (["HF_TOKEN"], {"controller": Login(A, exported="c"), "engine": Login(exported="e")}, "", "e"),
    ],
)
def test_choice(stated, logins, mirror, token):
    access = choose_access("hf", stated, **{"controller": Login(), "host": Login(), "engine": Login(), **logins})
    assert (access.mirror, access.token) == (mirror, token)
