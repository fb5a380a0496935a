import assert from "node:assert/strict";
import { test } from "node:test";
import app from "../src/index.ts";

test("greets by name", async () => {
  const response = await app.fetch(new Request("http://localhost/?name=you"), { GREETING: "hi" });
  assert.equal(await response.text(), "hi, you\n");
});
