"""A FastAPI app with its own login, and the agent mounted at /agent.

    ACCOUNTS=ann:secret,bob:other uvicorn fastapi_app:app

POST {"name", "password"} to /login. Its cookie then opens /agent/api/chat, over HTTP and WebSocket,
and each user has chats of their own.
"""

import os
import secrets

from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel

from manywire.composition import Runtime
from manywire.core import Context, Credentials, User

# These two stand in for your user table and your session store.
passwords = dict(account.split(":", 1) for account in os.environ["ACCOUNTS"].split(","))
sessions: dict[str, User] = {}


async def handler(ctx: Context) -> None:
    ctx.write_text(f"{ctx.user.name} said: {ctx.messages[-1].text}")  # Or `await agent(ctx)`.


def auth(credentials: Credentials) -> User | None:
    """Runs for each request and each frame, so a logout also reaches an open socket."""
    return sessions.get(credentials.cookies.get("session", ""))


runtime = Runtime(handler)
app = FastAPI(lifespan=runtime.lifespan)  # A mounted app gets no lifespan of its own.
app.mount("/agent", runtime.asgi(auth=auth))


class Login(BaseModel):
    name: str
    password: str


@app.post("/login", status_code=204)
async def log_in(login: Login, request: Request, response: Response) -> None:
    password = passwords.get(login.name)
    if not password or not secrets.compare_digest(password.encode(), login.password.encode()):
        raise HTTPException(401, "Wrong name or password.")
    key = secrets.token_urlsafe()
    sessions[key] = User(login.name, name=login.name.title())
    response.set_cookie("session", key, httponly=True, secure=request.url.scheme == "https")


@app.post("/logout", status_code=204)
async def log_out(request: Request) -> None:
    sessions.pop(request.cookies.get("session", ""), None)
