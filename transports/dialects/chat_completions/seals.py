"""Leaves a paused answer with the caller, encrypted in the id of a tool call.

A caller sends back only what it was shown. The server's tool calls and the handler's checkpoints
are not shown, and without them the next request would do that work again. A call's id is the one
thing that every client returns, so it carries them. Any node on the same store can read it, and
the caller can neither read nor change it.

An id holds only what its own request added to the answer. A history therefore grows no faster than
the answer does.
"""

import base64
import secrets

import attrs
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ....core.protocol import codec
from ....core.protocol.codec import JsonObject
from ....core.protocol.messages import Message

_PREFIX = "call_sealed1_"
_NONCE_SIZE = 12
_LAST_SEAL = "lastSeal"
"""The note that names the seal from which a message was last rebuilt."""
_NOTHING = Message("", "assistant")


def is_sealed(call_id: str) -> bool:
    """Return whether an id claims to hold a paused answer."""
    return call_id.startswith(_PREFIX)


class Sealer:
    """Seals and opens the answers of one agent to one user."""

    def __init__(self, key: bytes, user_id: str, agent: str) -> None:
        self._cipher = AESGCM(key)
        self._user_id = user_id
        self._audience = codec.dumps([_PREFIX, user_id, agent])

    def seal(self, paused: Message, continued: Message | None, call_id: str) -> str:
        """Return the id to show for a call. `continued` is what the run began from, if anything."""
        before = continued or _NOTHING
        changes: JsonObject = {
            "id": paused.id,
            "call": call_id,
            "follows": before.notes.get(_LAST_SEAL),
            "metadata": paused.metadata,
            "length": len(paused.parts),
            "parts": [
                [index, part.to_wire()]
                for index, part in enumerate(paused.parts)
                if before.parts[index : index + 1] != (part,)
            ],
            "notes": {
                key: value
                for key, value in paused.notes.items()
                if key not in before.notes or before.notes[key] != value
            },
            "dropped": [key for key in before.notes if key not in paused.notes],
        }
        nonce = secrets.token_bytes(_NONCE_SIZE)
        sealed = nonce + self._cipher.encrypt(nonce, codec.dumps(changes), self._audience)
        return _PREFIX + base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def open(self, shown_id: str, earlier: Message | None) -> tuple[Message, str] | None:
        """Return the paused answer and the call's own id, or `None` if they cannot be had.

        `earlier` is the answer as the previous round has left it.
        """
        try:
            sealed = base64.urlsafe_b64decode(shown_id.removeprefix(_PREFIX) + "==")
            nonce = sealed[:_NONCE_SIZE]
            plain = self._cipher.decrypt(nonce, sealed[_NONCE_SIZE:], self._audience)
        except (ValueError, InvalidTag):
            return None
        changes = codec.loads_exactly(plain)
        before = earlier if earlier and changes["follows"] else _NOTHING
        if before.notes.get(_LAST_SEAL) != changes["follows"]:
            return None
        return self._apply(changes, before, nonce.hex()), changes["call"]

    def _apply(self, changes: JsonObject, before: Message, seal_id: str) -> Message:
        wires = [wire for _, wire in changes["parts"]]
        changed = Message.from_wire({**changes, "role": "assistant", "parts": wires})
        parts = dict(enumerate(before.parts))
        parts.update(zip((index for index, _ in changes["parts"]), changed.parts, strict=True))
        dropped = set(changes["dropped"])
        noted = {key: value for key, value in before.notes.items() if key not in dropped}
        return attrs.evolve(
            changed,
            parts=[parts[index] for index in range(changes["length"])],
            author=self._user_id,
            notes=noted | changes["notes"] | {_LAST_SEAL: seal_id},
        )
