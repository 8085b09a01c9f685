"""A FastAPI app for several companies, with its own login and two agents mounted at /agent.

    ACCOUNTS=ann@acme:secret,bob@acme:other,eve@globex:third uvicorn fastapi_app:app

POST {"name", "password"} to /login. Its cookie then opens /agent/api/chat, over HTTP and WebSocket.
Each user has chats of their own, and picks "support" or "analyst" with a request's `agent`.

POST {"title", "members"} to /rooms for a chat that colleagues share. People talk there freely, and
the analyst answers only a message that says @analyst. The room's webhook takes {"text"} from
another system and has the analyst answer it.

The runtime keeps the chats, their titles, members and search, so the app has no table for them.
"""

import hmac
import os
import secrets
from typing import Annotated

from fastapi import Cookie, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from manywire.composition import Runtime
from manywire.core import ChatInfo, Context, Credentials, Refusal, SendInfo, User, durable

# These two stand in for your user table and your session store.
passwords = dict(account.split(":", 1) for account in os.environ["ACCOUNTS"].split(","))
sessions: dict[str, User] = {}

# Set WEBHOOK_KEY to keep the webhooks' secrets over a restart.
WEBHOOK_KEY = os.environ.get("WEBHOOK_KEY") or secrets.token_urlsafe()


def tenant_of(user_id: str) -> str:
    return user_id.partition("@")[2]


# Each of these stands in for an `Agent` with its own model, instructions and tools.
@durable
async def support(ctx: Context) -> None:
    ctx.write_text(f"{ctx.user.name} said: {ctx.messages[-1].text}")


@durable
async def analyst(ctx: Context) -> None:
    authors = sorted({m.author for m in ctx.messages if m.role == "user" and m.author})
    ctx.write_text(f"I have read {len(ctx.messages)} messages, from {', '.join(authors)}.")


def auth(credentials: Credentials) -> User | None:
    """Runs for each request and frame, and again for joined rooms, so a logout ends those too."""
    return sessions.get(credentials.cookies.get("session", ""))


def authorize(user: User, action: str, chat: ChatInfo) -> bool:
    """No chat crosses companies. Within one, members may do all but delete it."""
    if chat.owner is None:
        return True
    is_invited = user.id in chat.members and action != "delete"
    # A room names its company itself, since it outlasts the erasure of its owner.
    return user.id == chat.owner or (is_invited and tenant_of(user.id) == chat.metadata["tenant"])


def should_answer(send: SendInfo) -> bool:
    return send.chat.metadata.get("kind") != "room" or "@analyst" in send.text


runtime = Runtime(
    {"support": support, "analyst": analyst}, authorize=authorize, should_answer=should_answer
)
app = FastAPI(lifespan=runtime.lifespan)  # A mounted app gets no lifespan of its own.
app.mount("/agent", runtime.asgi(auth=auth))


@app.exception_handler(Refusal)
async def refuse(request: Request, refusal: Refusal) -> Response:
    return PlainTextResponse(str(refusal), refusal.status)


class Login(BaseModel):
    name: str
    password: str


@app.post("/login", status_code=204)
async def log_in(login: Login, request: Request, response: Response) -> None:
    password = passwords.get(login.name)
    if not password or not secrets.compare_digest(password.encode(), login.password.encode()):
        raise HTTPException(401, "Wrong name or password.")
    key = secrets.token_urlsafe()
    sessions[key] = User(login.name, name=login.name.partition("@")[0].title())
    response.set_cookie("session", key, httponly=True, secure=request.url.scheme == "https")


@app.post("/logout", status_code=204)
async def log_out(session: Annotated[str, Cookie()] = "") -> None:
    sessions.pop(session, None)


async def current_user(session: Annotated[str, Cookie()] = "") -> User:
    if session not in sessions:
        raise HTTPException(401, "Log in first.")
    return sessions[session]


def webhook_user(tenant: str) -> User:
    return User(f"webhook@{tenant}", name="Webhook")


def webhook_secret(tenant: str, room_id: str) -> str:
    return hmac.new(WEBHOOK_KEY.encode(), f"{tenant}/{room_id}".encode(), "sha256").hexdigest()


class NewRoom(BaseModel):
    title: str
    members: list[str]


@app.post("/rooms")
async def create_room(
    room: NewRoom, user: Annotated[User, Depends(current_user)]
) -> dict[str, str]:
    """Members find their rooms with GET /agent/api/chat?metadata={"kind":"room"}."""
    tenant, room_id = tenant_of(user.id), secrets.token_hex(10)
    if any(name not in passwords or tenant_of(name) != tenant for name in room.members):
        raise HTTPException(400, "Only your colleagues can be members.")
    await runtime.chats.create(
        room_id,
        owner=user,
        agent="analyst",
        title=room.title,
        metadata={"kind": "room", "tenant": tenant},
        members=[*room.members, webhook_user(tenant).id],
    )
    path = f"/hooks/{room_id}?tenant={tenant}"
    return {"id": room_id, "webhook": path, "secret": webhook_secret(tenant, room_id)}


class Event(BaseModel):
    text: str


@app.post("/hooks/{room_id}", status_code=202)
async def on_event(
    room_id: str, tenant: str, event: Event, x_webhook_secret: Annotated[str, Header()] = ""
) -> None:
    expected = webhook_secret(tenant, room_id)
    if not secrets.compare_digest(expected.encode(), x_webhook_secret.encode()):
        raise HTTPException(401, "Wrong secret.")
    # This returns once the message is stored. The run waits its turn, and outlasts a restart.
    await runtime.chats.start(room_id, event.text, user=webhook_user(tenant))
