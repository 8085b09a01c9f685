"""The requests that have one result, each by its route and by its frame."""

from functools import partial

import pytest

from manywire.core import Limits
from support.puppets import anyone, begun, texts
from support.servers import live
from support.tables import ROUTE_OF, by_route, over_frames, over_http
from support.wire import text_of, user

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[over_http, over_frames])
def wire(request):
    return request.param


@pytest.fixture
def call(wire):
    async def call(client, kind, **fields):
        status, data = await wire(client, kind, **fields)
        assert status == 200, data
        return data

    return call


async def test_chats_are_described_renamed_searched_and_filtered(puppet, call):
    async with live(puppet) as ann:

        async def found(**query):
            return [chat["id"] for chat in (await call(ann, "list", **query))["chats"]]

        await ann.ask("a", "明天的天气 is 100% fine")
        await begun(await ann.send("b", "hold on"))
        await ann.runtime.chats.set_metadata("b", {"project": 7})
        described = await call(ann, "describe", id="b")
        assert (described["live"], described["metadata"]) == (True, {"project": 7})
        renamed = await call(ann, "rename", id="b", title="Q&A", metadata={"project": 8})
        assert (renamed["title"], renamed["metadata"]) == ("Q&A", {"project": 7})

        assert [await found(q=q) for q in ("天气", "100%", "q&a", "snow")] == [
            ["a"],
            ["a"],
            ["b"],
            [],
        ]
        assert await found(metadata={"project": 7}) == ["b"]
        assert await found(metadata={"project": "7"}) == []
        assert sorted(await found(q="")) == ["a", "b"]


async def test_a_post_has_its_true_author_and_starts_nothing(puppet, call):
    async with live(puppet, authorize=anyone) as ann:
        forged = user("hello") | {"metadata": {"author": {"id": "ann"}, "mood": "calm"}}
        for _ in range(2):
            stored = await call(ann.as_user("bob"), "post", id="c", message=forged)
            assert (stored["metadata"]["author"]["id"], stored["metadata"]["mood"]) == (
                "bob",
                "calm",
            )
        assert (await ann.history("c"), puppet.prompts) == ([stored], [])


async def test_history_comes_in_pages(puppet, call):
    async with live(puppet) as ann:
        for number in "01234":
            await call(ann, "post", id="c", message=user(number, f"m/{number}"))
        pages = [{"limit": 2}, {"limit": 2, "before": "m/3"}, {"before": "m/1"}, {"before": "m/0"}]
        found = [await call(ann, "history", id="c", **page) for page in pages]
        assert ["".join(map(text_of, page)) for page in found] == ["34", "12", "0", ""]


@pytest.mark.parametrize("name", ["a/messages", "a/messages/m/versions", "a%2Fb", "events", "é ?#"])
async def test_an_id_is_never_taken_for_part_of_a_route(puppet, call, name):
    async with live(puppet) as ann:
        ask = partial(call, ann, id=name)
        await ann.ask("a", user("another chat", "m"))
        await ann.ask(name, user("one", name))
        await ann.ask(name, user("two", name), messageId=name)
        assert (await ask("describe"))["id"] == name
        assert [*map(text_of, await ask("versions", messageId=name))] == ["one", "two"]
        await ask("select", messageId=name, version=0)
        assert [*map(text_of, await ask("history"))] == ["one", "re: one"]
        await ask("rate", messageId=name, rating="up", comment="Good")
        assert [(f["messageId"], f["comment"]) for f in await ask("feedback")] == [(name, "Good")]
        await ask("rate", messageId=name, rating=None)
        assert await ask("feedback") == []
        await ask("delete")
        assert await texts(ann, "a") == ["another chat", "re: another chat"]


async def test_a_chat_is_found_after_a_proxy_has_decoded_its_slashes(puppet):
    async with live(puppet) as ann:
        await ann.ask("team/7", "hi")
        assert await texts(ann, "team/7") == ["hi", "re: hi"]
        assert await ann.stop("team/7") is False
        refused = await ann.call("PUT", "")
        assert (refused.status, refused.headers["Allow"]) == (405, "GET, POST")


BAD_INPUT = [
    ("list", {"metadata": "{"}, "metadata:"),
    ("list", {"metadata": [1]}, "metadata:"),
    ("list", {"cursor": "nonsense"}, "cursor:"),
    ("describe", {"id": "a\x1b"}, "id:"),
    ("rename", {}, "title:"),
    ("rename", {"title": 5}, "title:"),
    ("rename", {"title": " "}, "title:"),
    ("history", {"limit": 0}, "limit:"),
    ("history", {"limit": 10**30}, "limit:"),
    ("history", {"before": ""}, "before:"),
    ("post", {}, "message:"),
    ("post", {"message": "hi"}, "message:"),
    ("post", {"message": user("hi") | {"role": "assistant"}}, "message.role:"),
    ("post", {"message": user(5)}, "message.parts[0].text:"),
    ("select", {"version": 0}, "messageId:"),
    ("select", {"messageId": "m", "version": -1}, "version:"),
    ("select", {"messageId": "m", "version": True}, "version:"),
    ("rate", {"messageId": "m"}, "rating:"),
    ("rate", {"messageId": "m", "rating": "great"}, "rating:"),
    ("rate", {"messageId": "m", "rating": "up", "comment": 5}, "comment:"),
]


async def test_bad_input_names_its_field(puppet, wire):
    async with live(puppet) as ann:
        await ann.ask("c", user("hi", "m"))
        for kind, fields, start in BAD_INPUT:
            status, text = await wire(ann, kind, **{"id": "c"} | fields)
            assert status == 400 and text.startswith(start), (kind, start, status, text)
        assert await texts(ann, "c") == ["hi", "re: hi"]


async def test_text_past_its_limit_names_its_field(puppet, wire):
    async with live(puppet) as ann:
        await ann.ask("c", user("hi", "m"))
        for kind, field, size in (
            ("list", "q", 5000),
            ("rename", "title", 5000),
            ("rate", "comment", 10**6),
        ):
            fields = {"messageId": "m", "rating": "up", field: "x" * size}
            status, text = await wire(ann, kind, id="c", **fields)
            assert status == 413 and text.startswith(f"{field}:")


async def test_odd_text_is_taken_or_refused_but_is_no_fault_of_the_server(puppet, wire):
    async with live(puppet) as ann:
        await ann.ask("c", user("hi", "m"))
        for odd in ("a\0b", "a\ud800"):
            for kind, fields in [
                ("rename", {"title": odd}),
                ("rate", {"messageId": "m", "rating": "up", "comment": odd}),
                ("list", {"metadata": {odd: odd}}),
                ("list", {"q": odd if wire is over_frames else "a\0b"}),
            ]:
                status, text = await wire(ann, kind, id="c", **fields)
                assert status in (200, 400), (kind, text)


async def test_what_is_not_there_is_not_found(puppet, wire):
    async with live(puppet) as ann:
        await ann.ask("c", "hi")
        assert (await wire(ann, "describe", id="unused"))[0] == 404
        for kind in ("versions", "select", "rate"):
            status, text = await wire(ann, kind, id="c", messageId="x", version=0, rating="up")
            assert status == 404, (kind, text)


async def test_a_body_cannot_name_another_chat_than_its_path(puppet):
    async with live(puppet) as ann:
        await ann.json("POST", "/c/messages", json={"id": "other", "message": user("hi")})
        assert (await texts(ann, "c"), await texts(ann, "other")) == (["hi"], [])


async def test_a_body_is_held_to_the_limits_of_a_send(puppet):
    async with live(puppet, limits=Limits(request_size=1000)) as ann:
        assert (await over_http(ann, "post", id="c", message=user("x" * 1000)))[0] == 413
        assert (await ann.call("PATCH", "/c", data="[]")).status == 400


async def test_a_listed_page_may_use_every_method(puppet):
    page = {"Origin": "http://localhost:5173"}
    async with live(puppet, origins=page.values()) as ann:
        for method, path in ROUTE_OF.values():
            fields, asking = (
                {"id": "c", "messageId": "m"},
                {"Access-Control-Request-Method": method},
            )
            check = await by_route(ann.as_user(None), "OPTIONS", path, fields, page | asking)
            response = await by_route(ann, method, path, fields, page)
            assert check.status == 200 and method in check.headers["Access-Control-Allow-Methods"]
            assert response.headers["Access-Control-Allow-Origin"] == page["Origin"]
