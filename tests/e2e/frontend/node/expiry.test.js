import { ManywireTransport } from "manywire";
import assert from "node:assert/strict";
import { it } from "node:test";
import { enter, settle } from "./rooms.js";
import { connect, until, Wire } from "./support.js";

it("joins again on a new link when its token has expired", async (t) => {
  const wire = new Wire();
  let [token, links] = ["old", 0];
  const headers = () => ({ Authorization: `Bearer ${token}` });
  const transport = new ManywireTransport((events) => (links++, wire.channel(events)), { headers });
  t.after(() => transport.disconnect());
  const ann = await enter(t);
  const bo = await enter(t, ann.id, {}, { transport });
  token = "new";
  await ann.chat.sendMessage({ text: "expire old" });
  await until(() => wire.frames("join").length === 2);
  await settle("completed", ann, bo);
  assert.equal(links, 2);
});

it("is refused after one more try when it has no fresh token", async (t) => {
  const ann = await enter(t);
  const bo = await enter(t, ann.id, {}, connect(t, { headers: { Authorization: "Bearer only" } }));
  await ann.chat.sendMessage({ text: "expire only" });
  await until(() => bo.room.state.connection === "refused");
  assert.equal(bo.room.state.refusal.status, 401);
  assert.equal(bo.wire.frames("join").length, 2);
});
