import assert from "node:assert/strict";
import { act, link, session } from "./session.mjs";

await session({}, async (page) => {
  await page.goto(link);
  await page.getByText("p2 v1 of default is quarantined").waitFor();
  const lifted = page.waitForResponse("**/functions/p2/quarantine?tenant=default");
  await act(page, "Lift quarantine");
  assert.equal((await lifted).status(), 204);
});
