"""Seeded chunk sequences, as JSON, that follow the protocol's ordering rules."""

import json
import random

WORDS = ["a", " b", "中文", "😀", '"', "\\", "\n", "\u2028", "", "{", "\x00"]


def any_value(rng, depth=0):
    match rng.randrange(6 if depth < 3 else 4):
        case 0:
            return rng.choice([None, True, False])
        case 1:
            return rng.choice([0, 7, -120, 3.25, -1.5e-7])
        case 2 | 3:
            return "".join(rng.choices(WORDS, k=3))
        case 4:
            return [any_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return any_object(rng, depth + 1)


def any_object(rng, depth=0):
    keys = rng.sample(["a", "b", "ключ", "x y"], rng.randrange(4))
    return {key: any_value(rng, depth) for key in keys}


class Generator:
    """Interleaves parts. With `portable`, it keeps to what `ai` 5.0.299 and 6.0.0 both accept."""

    def __init__(self, seed, *, portable=False):
        self.rng = random.Random(seed)
        self.portable = portable
        self.open_ids = set()
        self.calls = 0

    def stream(self, length):
        """Give about this many chunks. Parts may be left open, as in a stream that was cut."""
        rng, chunks, lives = self.rng, [{"type": "start", "messageId": "m"}], []
        while len(chunks) < length:
            roll = rng.random()
            if roll < 0.55 and lives:
                if chunk := next(life := rng.choice(lives), None):
                    chunks.append(chunk)
                else:
                    lives.remove(life)
            elif roll < 0.75:
                lives.append(rng.choice([self.text, self.call])())
            elif roll < 0.9:
                chunks.append(self.whole())
            elif roll < 0.92 and not self.portable:
                chunks.append({"type": "reset-step"})
                lives.clear()
                self.open_ids.clear()
            elif not any(kind == "tool" or self.portable for kind, _ in self.open_ids):
                chunks += [self.finish_step(), {"type": "start-step"}]
        return chunks

    def some(self, portable=None, **recent):
        fields = (portable or {}) | ({} if self.portable else recent)
        return {key: value for key, value in fields.items() if self.rng.random() < 0.3}

    def vendor(self):
        return {"vendor": any_object(self.rng, 2)}

    def text(self):
        kind = self.rng.choice(["text", "reasoning"])
        part_id = next(str(n) for n in range(999) if (kind, str(n)) not in self.open_ids)

        def chunk(suffix, **fields):
            extra = self.some({"providerMetadata": self.vendor()})
            return {"type": f"{kind}-{suffix}", "id": part_id, **fields, **extra}

        self.open_ids.add((kind, part_id))
        yield chunk("start")
        for _ in range(self.rng.randrange(4)):
            yield chunk("delta", delta=self.rng.choice(WORDS))
        source = {"type": "source", "sourceType": "url", "id": "s", "url": "https://example.com"}
        cited = self.some(citations=[{"source": source, "startIndex": 0}]) if kind == "text" else {}
        self.open_ids.discard((kind, part_id))
        yield chunk("end", **cited)

    def call(self):
        rng, self.calls = self.rng, self.calls + 1
        call_id, value = f"c{self.calls}", any_object(rng)
        marks = self.some({"dynamic": True})

        def chunk(kind, **fields):
            shared = self.some(
                {"providerExecuted": True}, providerMetadata=self.vendor(), toolMetadata={"k": kind}
            )
            return {"type": f"tool-{kind}", "toolCallId": call_id, **marks, **shared, **fields}

        if rng.random() < 0.7:
            self.open_ids.add(("tool", call_id))
            yield chunk("input-start", toolName="t", **self.some(title="T", inputEncoding="text"))
            text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
            cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randrange(1, 5)))
            for start, end in zip([0, *cuts], cuts, strict=False):
                delta = text[start:end]
                yield {"type": "tool-input-delta", "toolCallId": call_id, "inputTextDelta": delta}
        self.open_ids.discard(("tool", call_id))
        if rng.random() < 0.15:
            yield chunk("input-error", toolName="t", input="{oops", errorText="bad input")
            return
        yield chunk("input-available", toolName="t", input=value, **self.some(title="U"))
        if not self.portable and rng.random() < 0.4:
            approval = {"approvalId": f"a{call_id}"}
            asks = self.some(signature="s", reason="why", isAutomatic=True)
            asks |= self.some(approvalDescriptor=value, inputSchemaInput=any_value(rng))
            yield {"type": "tool-approval-request", "toolCallId": call_id, **approval, **asks}
            approved = rng.random() < 0.5
            says = self.some(reason="so", providerExecuted=True, providerMetadata=self.vendor())
            yield {"type": "tool-approval-response", **approval, "approved": approved, **says}
            if not approved:
                yield {"type": "tool-output-denied", "toolCallId": call_id}
                return
        for _ in range(rng.randrange(3)):
            yield chunk("output-available", output=any_value(rng), preliminary=True)
        if rng.random() < 0.3:
            yield chunk("output-error", errorText="failed")
        else:
            yield chunk("output-available", output=any_value(rng))

    def whole(self):
        rng, meta = self.rng, self.some({"providerMetadata": self.vendor()})
        data = {"type": rng.choice(["data-x", "data-Other.name"]), "data": any_value(rng)}
        file = {"url": "data:,x", "mediaType": "text/plain", **meta}
        choices = [
            data,
            data | {"id": rng.choice("12")},
            data | {"transient": True, **self.some({"id": "1"})},
            {"type": "file", **file, **self.some(filename="x.txt")},
            {
                "type": "source-url",
                "sourceId": "s",
                "url": "u",
                **self.some({"title": "t"}),
                **meta,
            },
            {"type": "source-document", "sourceId": "s", "mediaType": "a/b", "title": "t", **meta},
            {"type": "message-metadata", "messageMetadata": any_object(rng)},
            {"type": "start", "messageMetadata": any_object(rng)},
            {"type": "finish", "finishReason": "stop", "messageMetadata": any_object(rng)},
        ]
        recent = [
            {"type": "reasoning-file", **file},
            {"type": "custom", "kind": "vendor.thing", **meta},
            {"type": "steering-message", "id": "u", "parts": [{"type": "text", "text": "hurry"}]},
            {"type": "abort", "reason": "bored"},
        ]
        return rng.choice(choices if self.portable else choices + recent)

    def finish_step(self):
        output = {"type": "text", "value": "running"}
        call = {"toolCallId": f"c{self.calls}", "toolName": "t", "output": output}
        fields = self.some(
            lateToolCallIds=["c1"], runningToolResults=[{"type": "tool-result", **call}]
        )
        return {"type": "finish-step", **fields}
